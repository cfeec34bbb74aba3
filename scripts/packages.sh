# shellcheck shell=bash
# What the scripts share. Most of it installs programs into a cache outside the checkout, which needs no privileges and
# starts no service.

if ((EUID == 0)); then
  # Root's servers run as nobody, who cannot enter root's home.
  cache=${ROWTIDE_TEST_CACHE:-/var/cache/rowtide}
else
  cache=${ROWTIDE_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rowtide}
fi

say() { echo "${0##*/}: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || die "failed: $*"$'\n'"$output"
}

free_port() {
  perl -MIO::Socket::INET -e 'print IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 1)->sockport'
}

conda_program() { type -P micromamba || type -P mamba || type -P conda; }

has_conda() { conda_program >/dev/null; }

# from_conda, from_debian, from_maven and from_pypi PACKAGE... print the folder that holds the packages.
from_conda() { cached conda "$@"; }

from_debian() { cached debian "$@"; }

from_maven() { cached maven "$@"; }

from_pypi() { cached pypi "$@"; }

cached() {
  local origin=$1 folder=$cache/$1-${2//[=:]/-}
  shift
  umask 022
  mkdir -p "$cache" || die "cannot write to $cache; set ROWTIDE_TEST_CACHE to another folder"
  {
    # Two first runs at once must not install over each other.
    if type -P flock >/dev/null; then flock 9; fi
    if [[ ! -e $folder/.complete ]]; then
      say "installing $* into $folder"
      rm -rf "$folder"
      "install_$origin" "$folder" "$@"
      touch "$folder/.complete"
    fi
  } 9>"$folder.lock"
  echo "$folder"
}

install_conda() {
  quietly "$(conda_program)" create --yes --override-channels --channel conda-forge --prefix "$@"
}

install_pypi() { quietly python3 -m pip install --no-deps --target "$@"; }

# Each package is GROUP:ARTIFACT:VERSION. Its jar, and those that it needs, go into the folder.
install_maven() {
  local folder=$1 package group artifact version
  shift
  type -P mvn >/dev/null || die "the Kafka broker needs Java 17 and Maven; install them, or set ROWTIDE_TEST_KAFKA"
  mkdir -p "$folder"
  {
    echo '<project><modelVersion>4.0.0</modelVersion><groupId>rowtide</groupId><artifactId>jars</artifactId>'
    echo '<version>1</version><dependencies>'
    for package; do
      IFS=: read -r group artifact version <<<"$package"
      echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId><version>$version</version></dependency>"
    done
    echo '</dependencies></project>'
  } >"$folder/pom.xml"
  quietly mvn --batch-mode --file "$folder/pom.xml" dependency:copy-dependencies -DoutputDirectory="$folder"
}

# Unpacks the packages, and whatever they need that the system lacks, using package lists of its own.
install_debian() {
  local folder=$1 archive
  shift
  type -P apt-get >/dev/null ||
    die "without apt-get, $* cannot be installed; start a server yourself and set its URL (see scripts/servers)"
  local apt=(apt-get -o Dir::State::Lists="$folder/apt/lists" -o Dir::Cache="$folder/apt" -o Debug::NoLocking=1)
  mkdir -p "$folder"/apt/{lists,archives}/partial
  quietly "${apt[@]}" update
  quietly "${apt[@]}" install --yes --download-only --reinstall --no-install-recommends "$@"
  for archive in "$folder"/apt/archives/*.deb; do
    quietly dpkg-deb --extract "$archive" "$folder"
  done
  rm -rf "$folder/apt"
}

# Prints the library path for a folder that from_debian made; nothing for the system's own root, ''.
debian_libraries() {
  [[ -z $1 ]] || echo "$1/usr/lib/$(uname -m)-linux-gnu:$1/lib/$(uname -m)-linux-gnu"
}
