# Runs one compile or link of a CMake build, and changes it by what its final command line says.
#
#   launch.sh compile|link --load-pass-plugin=FILE --cc=CLANG --cxx=CLANG MAJOR SEED -- COMMAND...
#
# COMMAND may begin with the project's own launcher. Whatever is not understood runs unchanged.
step=$1 load=$2 cc=${3#--cc=} cxx=${4#--cxx=} major=$5 seed=$6
plugin=${load#--load-pass-plugin=}
shift 7

# Prints the jobs that the compiler in these words would run, with $ahead as its first flag.
jobs_of() {
  while [ $# -gt 0 ] && [ "$1" != "$cc" ] && [ "$1" != "$cxx" ]; do shift; done
  [ $# -gt 0 ] || return 0
  compiler=$1
  shift
  "$compiler" -### $ahead "$@" 2>&1 | grep '^ "'
}

# Sets $linker to the program of the last job in $1, if that is an lld for ELF.
is_lld() {
  linker=$(printf '%s\n' "$1" | sed -n '$s/^ "\([^"]*\)".*/\1/p')
  case ${linker##*/} in *lld*) return 0 ;; *) return 1 ;; esac
}

warn() {
  echo "compiler-opt: warning: the policy has no part in this LTO link, because $1" >&2
}

ahead=
jobs=$(jobs_of "$@")
case $jobs in *'"-flto='* | *'"-plugin-opt='* | *LLVMgold*) lto=yes ;; *) lto= ;; esac

if [ "$step" = compile ]; then
  # This policy was trained on the link alone, so a compile to bitcode goes without it.
  [ -z "$lto" ] || for word; do
    shift
    [ "$word" = "-fpass-plugin=$plugin" ] || set -- "$@" "$word"
  done
  exec env "$@"
fi

case $jobs in *wasm-ld\"*) exec env "$@" ;; esac # it loads no plugin
if [ -n "$lto" ] && ! is_lld "$jobs"; then
  # As the first flag, -fuse-ld=lld gives way to any linker that the project names.
  ahead=-fuse-ld=lld
  jobs=$(jobs_of "$@")
  if is_lld "$jobs"; then
    for word; do
      shift
      set -- "$@" "$word"
      case $word in "$cc" | "$cxx") set -- "$@" $ahead && ahead= ;; esac
    done
  else
    warn "only lld loads plugins. Link with -fuse-ld=lld."
  fi
fi

# lld takes bitcode even without -flto, and opens the plugin only if it meets some.
if is_lld "$jobs"; then
  case $("$linker" --version 2>&1) in
  *"LLD $major."*) set -- "$@" -Xlinker "$load" "-Wl,-mllvm=-rng-seed=$seed" ;;
  *) [ -z "$lto" ] || warn "$linker is not of LLVM $major." ;;
  esac
fi
exec env "$@"
