# Shared by the scripts in this folder. They talk on standard error, to keep --json clean.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
export PIP_DISABLE_PIP_VERSION_CHECK=1

say() { echo "$*" >&2; }

fail() {
  say "error: $1"
  say "  Fix: $2"
  exit 1
}

# Installs Debian packages, or prints the command if this user may not.
apt_install() {
  local as_root=()
  command -v apt-get >/dev/null ||
    fail "this system has no apt-get" "install its equivalents of: $*"
  if [ "$(id -u)" != 0 ]; then
    sudo -n true 2>/dev/null ||
      fail "installing packages needs root" "sudo apt-get update && sudo apt-get install $*"
    as_root=(sudo -n)
  fi
  say "Installing $* ..."
  "${as_root[@]}" apt-get update -qq >&2 || true # one dead source need not stop the install
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "$@" >&2 ||
    fail "apt-get could not install $*" "see docs/start.md#install for other sources"
}

# Installs those of the given Debian packages that are not there yet.
install_missing() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  [ ${#missing[@]} = 0 ] || apt_install "${missing[@]}"
}

install_test_packages() {
  if command -v dpkg-query >/dev/null; then
    install_missing $(sed 's/#.*//' "$root/tools/test-packages.txt")
  else
    say "The tests need this system's equivalents of tools/test-packages.txt."
  fi
}

# The Pythons for which the lock's packages have wheels. TensorFlow 2.19 has none for 3.13.
full_pythons="3.11 3.12"
light_pythons="3.11 3.12 3.13"

# fits PYTHON VERSIONS: whether it is one of those versions, and can make an environment.
fits() {
  "$1" -c 'import ensurepip, sys
sys.exit("%d.%d" % sys.version_info[:2] not in sys.argv[1].split())' "$2" 2>/dev/null
}

# find_python VERSIONS: prints the first that fits, from PATH or from an earlier fetch_python.
find_python() {
  local python candidates
  mapfile -t candidates < <(type -ap python3 $(printf 'python%s ' $1))
  for python in "${candidates[@]}" "$root"/.python/*/bin/python3; do
    if fits "$python" "$1"; then
      echo "$python"
      return
    fi
  done
  return 1
}

# Has uv put Python 3.11 into .python, and changes nothing outside that folder.
fetch_python() (
  say "Fetching Python 3.11 into $root/.python (once), as PATH has none that fits ..."
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  python3 -m venv "$scratch" && "$scratch/bin/python" -m pip install -qq uv==0.13.8 >&2 &&
    "$scratch/bin/uv" python install -q --no-cache --no-bin --install-dir "$root/.python" 3.11 >&2 ||
    fail "uv could not fetch Python 3.11" "put one on PATH, or use tools/setup --light"
)

# new_venv FOLDER VERSIONS
new_venv() {
  # Debian's Python makes no environment until this package is there.
  find_python "$2" >/dev/null || python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
  find_python "$2" >/dev/null || fetch_python
  "$(find_python "$2")" -m venv --clear "$1"
}

# install_light PYTHON: the locked versions of what the package needs on every Python, and of Dask.
install_light() {
  local wanted
  mapfile -t wanted < <("$1" -c 'import sys, tomllib
settings = tomllib.load(sys.stdin.buffer)
project = settings["project"]
everywhere = [line for line in project["dependencies"] if "python_version" not in line]
extras = settings["build-system"]["requires"] + project["optional-dependencies"]["dask"]
print(*everywhere, *extras, sep="\n")' <"$root/pyproject.toml")
  "$1" -m pip install -qq --no-compile -c "$root/tools/requirements.lock" "${wanted[@]}" >&2
}

# locked_venv FOLDER LOCK [--light]: makes the environment hold the lock's versions, or their light
# part. One that works is only added to, as it may be in use.
locked_venv() (
  local folder=$1 lock=$2 light=${3:-} pythons=$full_pythons stamp
  [ -z "$light" ] || pythons=$light_pythons
  stamp="$folder $(cksum <"$lock")"
  exec 9<"$lock"
  flock 9
  if [ -x "$folder/bin/python" ] && grep -qsxF -e "$stamp" -e "$stamp$light" "$folder/stamp"; then
    return
  fi
  say "Installing Python packages into $folder (once; a few minutes) ..."
  # The scripts of a moved environment name its old place.
  if ! grep -qsF "$folder" "$folder/bin/activate" || ! fits "$folder/bin/python" "$pythons" ||
    ! "$folder/bin/python" -c 'import pip' 2>/dev/null; then
    new_venv "$folder" "$pythons"
  fi
  if [ -n "$light" ]; then
    install_light "$folder/bin/python"
  else
    # --no-deps also gets round two pins of tf-agents, which Python 3.12 cannot meet.
    "$folder/bin/python" -m pip install -qq --no-deps --no-compile -r "$lock" >&2
  fi
  precompile "$folder/bin/python" "$folder/lib"
  echo "$stamp$light" >"$folder/stamp"
)

# precompile PYTHON FOLDER: on all cores, which pip does not. Some packages ship unparsable files.
precompile() { "$1" -W ignore -m compileall -qq -j 0 "$2" >/dev/null || true; }
