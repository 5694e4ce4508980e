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
    fail "apt-get could not install $*" "see docs/install.md for other sources"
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

find_python() {
  local python
  for python in $(type -ap python3.11 python3); do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info[:2] != (3, 11))' 2>/dev/null
    then
      echo "$python"
      return
    fi
  done
  return 1
}

# new_venv FOLDER
new_venv() {
  find_python >/dev/null || apt_install python3.11-venv
  "$(find_python)" -m venv --clear "$1"
}

# locked_venv FOLDER LOCK: makes the environment hold the lock's versions. One that works is only
# added to, as it may be in use.
locked_venv() (
  local folder=$1 lock=$2 stamp
  stamp="$folder $(cksum <"$lock")"
  exec 9<"$lock"
  flock 9
  if [ -x "$folder/bin/python" ] && [ "$(cat "$folder/stamp" 2>/dev/null)" = "$stamp" ]; then
    return
  fi
  say "Installing Python packages into $folder (once; a few minutes) ..."
  # The scripts of a moved environment name its old place.
  if ! grep -qsF "$folder" "$folder/bin/activate" ||
    ! "$folder/bin/python" -c 'import pip, sys; sys.exit(sys.version_info[:2] != (3, 11))' 2>/dev/null
  then
    new_venv "$folder"
  fi
  "$folder/bin/python" -m pip install -qq --no-deps --no-compile -r "$lock" >&2
  precompile "$folder/bin/python" "$folder/lib"
  echo "$stamp" >"$folder/stamp"
)

# precompile PYTHON FOLDER: on all cores, which pip does not. Some packages ship unparsable files.
precompile() { "$1" -W ignore -m compileall -qq -j 0 "$2" >/dev/null || true; }
