#!/usr/bin/env bash
# Installs the last commit as a user would, and runs it away from the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export TMPDIR=$scratch CCACHE_BASEDIR=$scratch  # A compiler cache then knows the sources again.

check() {
  env/bin/python -c '
import faltung, numpy as np, pathlib
assert faltung.conv1d(np.float32([[1, 2, 3]]), np.float32([[[1, 10]]])).tolist() == [[21, 32]]
assert (pathlib.Path(faltung.__file__).parent / "py.typed").exists()'
  local headers library
  headers=$(env/bin/faltung info | sed -n 's/^c headers *//p')
  library=$(env/bin/faltung info | sed -n 's/^c library *//p')
  cc "$checkout/examples/c/edges.c" -I"$headers" "$library" -Wl,-rpath,"${library%/*}" -o edges
  ./edges > edges.txt
  grep -q "edge at column 32" edges.txt
  env/bin/faltung bench tiny-call --rounds 1 > table.txt
  grep -q tiny-call table.txt
  echo "installed $1: passed"
}

"${PYTHON:-python3}" -m venv env
env/bin/pip install --quiet "git+file://$checkout"
check "from a git URL"

env/bin/pip uninstall --quiet --yes faltung
env/bin/pip install --quiet build
git clone --quiet "$checkout" source
env/bin/python -m build --outdir dist source > build.log 2>&1 || { cat build.log; exit 1; }
rm -rf source
env/bin/pip install --quiet dist/faltung-*.whl
check "from a wheel, built from the source distribution"
