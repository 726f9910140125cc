## Unpacks pip and setuptools once for all virtual environments.
## Compiling is most of the work, and the system has done it already for its own copy, if that is the same.
mkdir -p "$(dirname "${SEED}")" && new=$(mktemp -d "${SEED}".XXXXXX) && chmod 755 "$new" &&
for wheel in /usr/share/python-wheels/pip-*.whl /usr/share/python-wheels/setuptools-*.whl; do
  unzip -q "$wheel" -d "$new" || exit
done &&
for name in pip setuptools pkg_resources; do
  same=/usr/lib/python3/dist-packages/$name
  ! diff -rq -x __pycache__ -x '*.exe' $same "$new/$name" >/dev/null 2>&1 || cp -a $same "$new" || exit
done && python3 -m compileall -q -d "${SEED}" "$new" && rm -rf "${SEED}" && mv -T "$new" "${SEED}"
