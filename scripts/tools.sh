# shellcheck shell=bash
# Sourced by the other scripts. It installs programs that the machine lacks into .test-clients, or
# $TIDEGATE_TEST_CLIENTS, with no need for root.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
clients=${TIDEGATE_TEST_CLIENTS:-$root/.test-clients}
mkdir -p "$clients"
clients=$(cd "$clients" && pwd)

fail() {
  echo "error: $*" >&2
  exit 1
}

# once STEP [INPUT...]: runs the function STEP in a folder named after it and its input files,
# unless that was done before, and prints the folder.
once() {
  local step=$1 folder
  shift
  folder=$clients/$step-$({ declare -f "$step"; cat /dev/null "$@"; } | sha256sum | cut -c 1-12)
  (
    flock 9
    [[ -e $folder/installed ]] && exit
    echo "installing $step" >&2
    trap '[[ -e installed ]] || echo "error: could not install $step; the cause is above" >&2' EXIT
    rm -rf "$folder"
    mkdir "$folder"
    cd "$folder" || exit
    "$step" >&2
    touch installed
  ) 9>"$folder.lock"
  echo "$folder"
}

# unpack_debian PACKAGE...: unpacks packages here, with what they need and the system lacks.
unpack_debian() {
  command -v apt-get >/dev/null || fail "this is not Debian or Ubuntu, so install $* yourself"
  local apt=(apt-get --quiet -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o Debug::NoLocking=1)
  mkdir -p lists/partial cache/archives/partial
  "${apt[@]}" update
  "${apt[@]}" install --yes --download-only --reinstall --no-install-recommends "$@"
  local package
  for package in cache/archives/*.deb; do dpkg-deb --extract "$package" .; done
}

# Debian has no micromamba. Its Python can run rattler, the conda project's own installer, which
# then takes micromamba from conda-forge.
conda_micromamba() {
  command -v apt-get >/dev/null || fail "install micromamba, which the other tools are installed with"
  unpack_debian python3-minimal python3-pip-whl
  local release wheels=(usr/share/python-wheels/pip-*.whl)
  release=$(readlink usr/bin/python3)
  unpack_debian "$release-minimal" "lib$release-minimal" "lib$release-stdlib"
  local libraries
  libraries=$PWD/usr/lib/$(uname -m)-linux-gnu:$PWD/lib/$(uname -m)-linux-gnu
  local python=(env "LD_LIBRARY_PATH=$libraries" "PYTHONHOME=$PWD/usr" "PYTHONPATH=$PWD/rattler" usr/bin/python3)
  "${python[@]}" "${wheels[0]}/pip" install --quiet --target rattler --only-binary :all: py-rattler==0.30.0
  "${python[@]}" - <<'EOF'
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main():
    records = await solve(["conda-forge"], ["micromamba"], virtual_packages=VirtualPackage.detect())
    await install(records, os.path.abspath("env"), cache_dir=os.path.abspath("cache"), show_progress=False)

try:
    asyncio.run(main())
except Exception as error:
    sys.exit(f"error: cannot get micromamba from conda-forge: {error}")
EOF
}

# conda PREFIX PACKAGE...
conda() {
  need micromamba
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

conda_java() {
  conda "$PWD/env" openjdk=17 maven
  # Like Debian's own JDK, it trusts the authorities that were added to the machine, such as a proxy's.
  local store=env/lib/jvm/lib/security/cacerts authority
  # The file is a hard link into micromamba's cache.
  cp "$store" cacerts
  for authority in /usr/local/share/ca-certificates/*.crt; do
    [[ -e $authority ]] || continue
    env/bin/keytool -importcert -noprompt -keystore cacerts -storepass changeit -alias "$authority" -file "$authority"
  done
  mv cacerts "$store"
}

conda_go() { conda "$PWD/env" 'go-nocgo>=1.26'; }
conda_python() { conda "$PWD/env" python=3.11 pip; }
conda_node() { conda "$PWD/env" 'nodejs>=20'; }
conda_git() { conda "$PWD/env" git; }
conda_make() { conda "$PWD/env" make; }
conda_perl() { conda "$PWD/env" perl; }

# Whether the machine has a version of the tool that will do.
has() {
  case $1 in
    java) [[ $(javac -version) =~ javac\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 17)) && command -v jar && command -v mvn ;;
    # From 1.21 on, Go fetches the release that a module asks for.
    go) [[ $(go version) =~ go1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 21)) ;;
    python) python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' ;;
    node) [[ $(node --version) =~ v([0-9]+) ]] && ((BASH_REMATCH[1] >= 18)) && command -v npm ;;
    perl) perl -MIPC::Cmd -MFindBin -MTime::Piece -e1 ;;
    *) command -v "$1" ;;
  esac &>/dev/null
}

# need TOOL...: puts each on the PATH. Rust and a C compiler are the user's to install.
need() {
  local tool folder
  for tool in "$@"; do
    has "$tool" && continue
    case $tool in
      cargo) fail "cargo is not on the PATH; install Rust with rustup" ;;
      cc) fail "there is no C compiler on the PATH; on Debian, install gcc and libc6-dev" ;;
      cargo-clippy | cargo-fmt) fail "$tool is missing; run: rustup component add clippy rustfmt" ;;
    esac
    folder=$(once "conda_$tool")/env
    export PATH=$folder/bin:$PATH
    if [[ $tool == java ]]; then export JAVA_HOME=$folder/lib/jvm; fi
  done
}
