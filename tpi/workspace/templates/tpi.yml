# Plans every pull request, and applies what is merged. tpi-comment.yml posts the plan.
#
# To set before it can run:
#   TPI_REQUIREMENT, below    What pip installs, as in "tpi-clusters[aws] @ git+https://HOST/tpi@COMMIT".
#   A shared backend          `tpi init --backend s3://BUCKET`.
#   Secret TPI_SSH_KEY        A private key whose public half is in each cluster's `admins`.
#   Variable TPI_AWS_ROLE     A role that trusts this repository's `tpi` environment, with an operator's rights.
# And if you like:
#   Variable TPI_PLAN_ROLE    A role that can only read. Pull requests from branches then see the state and the engine.
#   Variable TPI_RUNNER       A runner that the clusters' `ssh_from` admits. GitHub's own have no fixed address.
name: tpi

on:
  pull_request:
    paths: [__PATHS__]
  push:
    branches: [__BRANCH__]
    paths: [__PATHS__]

permissions: {}

env:
  TPI_REQUIREMENT: __REQUIREMENT__
  AWS_REGION: us-east-1

defaults:
  run:
    shell: bash
    working-directory: __FOLDER__

jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
    concurrency:
      group: tpi-plan-${{ github.event.pull_request.number }}
      cancel-in-progress: true
    env:
      WITH_STATE: ${{ vars.TPI_PLAN_ROLE != '' && github.event.pull_request.head.repo.full_name == github.repository }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install tpi
        run: pip install --quiet "${TPI_REQUIREMENT:?Set it in the workflow}"
      - if: env.WITH_STATE == 'true'
        uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.TPI_PLAN_ROLE }}
          aws-region: ${{ env.AWS_REGION }}
      - name: Plan
        env:
          BASE: origin/${{ github.base_ref }}
        run: |
          against=(--base "$BASE")
          if [ "$WITH_STATE" = true ]; then
            tpi setup --no-local
            against+=(--with-state)
          fi
          tpi plan "${against[@]}" --format markdown | tee "$RUNNER_TEMP/plan.md" "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: tpi-plan
          path: ${{ runner.temp }}/plan.md

  apply:
    if: github.event_name == 'push'
    runs-on: ${{ vars.TPI_RUNNER || 'ubuntu-latest' }}
    environment: tpi
    permissions:
      actions: read
      contents: read
      id-token: write
    concurrency:
      group: tpi-apply
      cancel-in-progress: false
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.ref }} # The newest, so that running an old job again undoes nothing.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install tpi
        run: |
          pip install --quiet "${TPI_REQUIREMENT:?Set it in the workflow}"
          tpi setup --no-local
      - if: vars.TPI_AWS_ROLE != ''
        uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.TPI_AWS_ROLE }}
          aws-region: ${{ env.AWS_REGION }}
      - name: Apply
        env:
          GH_TOKEN: ${{ github.token }}
          KEY: ${{ secrets.TPI_SSH_KEY }}
        run: |
          if [ -n "$KEY" ]; then
            export TPI_SSH_KEY="$RUNNER_TEMP/tpi-key"
            (umask 077 && printf '%s\n' "$KEY" > "$TPI_SSH_KEY")
          fi
          # Since the last merge that was applied, so that none is passed over for having failed or been canceled.
          last=$(gh run list --workflow tpi.yml --event push --status success --limit 1 --json headSha --jq '.[].headSha')
          since=()
          if [ -n "$last" ]; then
            git cat-file -e "$last" 2>/dev/null || last=HEAD
            since=(--base "$last")
          fi
          tpi apply --from-ci "${since[@]}" --no-input
