# Keeps one comment with the plan on each pull request. It stands apart from tpi.yml because a fork's run may not
# write, and it runs nothing from the pull request.
name: tpi comment

on:
  workflow_run:
    workflows: [tpi]
    types: [completed]

permissions: {}

jobs:
  comment:
    if: github.event.workflow_run.event == 'pull_request' && github.event.workflow_run.conclusion != 'cancelled'
    runs-on: ubuntu-latest
    permissions:
      actions: read
      pull-requests: write
    concurrency:
      group: tpi-comment-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}
    steps:
      - name: Comment
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          RUN: ${{ github.event.workflow_run.id }}
          RUN_URL: ${{ github.event.workflow_run.html_url }}
          COMMIT: ${{ github.event.workflow_run.head_sha }}
        run: |
          mark='<!-- tpi plan -->'
          gh run download "$RUN" --name tpi-plan --dir plan || true
          {
            echo "$mark"
            if [ ! -s plan/plan.md ] || [ -L plan/plan.md ]; then
              echo "### tpi plan: it could not be made. [See why]($RUN_URL)."
            elif [ "$(wc -c < plan/plan.md)" -gt 60000 ]; then
              sed -n 2p plan/plan.md
              echo "It is too long for a comment. [See all of it]($RUN_URL)."
            else
              sed 1d plan/plan.md
            fi
          } > comment.md
          pulls=$(gh api --paginate "repos/$GH_REPO/pulls" --jq '.[] | select(.head.sha == env.COMMIT) | .number')
          for pull in $pulls; do
            ours=".[] | select(.user.login == \"github-actions[bot]\" and (.body | startswith(\"$mark\"))) | .id"
            id=$(gh api --paginate "repos/$GH_REPO/issues/$pull/comments" --jq "$ours" | sed -n 1p)
            if [ -n "$id" ]; then
              gh api --silent --method PATCH "repos/$GH_REPO/issues/comments/$id" --field body=@comment.md
            else
              gh api --silent --method POST "repos/$GH_REPO/issues/$pull/comments" --field body=@comment.md
            fi
          done
