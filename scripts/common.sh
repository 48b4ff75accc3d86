# Sourced by the other scripts: moves to the project's root, and installs what is missing.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

BUILD_PACKAGES=(
  g++ ccache cmake ninja-build capnproto cppzmq-dev libboost-dev libcapnp-dev libcli11-dev
  libeigen3-dev libfmt-dev libhwy-dev librandom123-dev libsodium-dev libspdlog-dev libssl-dev
  libtomlplusplus-dev libxxhash-dev libzmq3-dev nlohmann-json3-dev pkgconf zlib1g-dev
  libarchive-dev libbz2-dev liblz4-dev liblzma-dev libsimdjson-dev libzstd-dev libcurl4-openssl-dev
)
TEST_PACKAGES=(
  curl dataset-fashion-mnist git libdnnl-dev libgmock-dev libgtest-dev librapidcheck-dev python3-dev
)
# For the tests of clusters, which start these with configurations of their own.
CLUSTER_PACKAGES=(iproute2 mount openmpi-bin slurm-client)
CLUSTER_SERVICES=(munge slurmctld slurmd)

# Wheels get the main build's compiler and flags, and so reuse its objects through ccache.
export CXX=${CXX:-c++}
export CMAKE_ARGS=${CI:+-DOARLOCK_WERROR=ON}

# The cores to build and test on. nproc counts all of the host's in a container with a CPU quota, and
# a compiler for each would exhaust its memory.
cores() {
  local count quota period groups=/sys/fs/cgroup
  count=$(nproc)
  read -r quota period < <(cat $groups/cpu.max $groups/cpu/cpu.cfs_{quota,period}_us 2>/dev/null | xargs)
  if [[ $quota =~ ^[0-9]+$ ]] && ((quota < count * period)); then
    count=$(((quota + period - 1) / period))
  fi
  echo "$count"
}

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed* ]]; }

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. Going on as if it had the likes of: $*" >&2
    return
  fi
  local missing=() package root=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}" >&2
  ((EUID == 0)) || root=(sudo)
  "${root[@]}" apt-get update -qq >&2
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Debian would start each package's service, now and at every boot. One that was there is left alone.
install_without_starting() (
  missing=() root=() policy=/usr/sbin/policy-rc.d
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  if ((${#missing[@]} == 0)) || ! command -v apt-get >/dev/null; then return 0; fi
  ((EUID == 0)) || root=(sudo)
  if [[ ! -e $policy ]]; then
    trap '"${root[@]}" rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' | "${root[@]}" install -m 755 /dev/stdin "$policy"
  fi
  install_packages "${missing[@]}"
  for package in "${missing[@]}"; do
    "${root[@]}" /usr/sbin/update-rc.d "$package" disable >&2
  done
)

# Python's tools and PyTorch, in build/venv.
# Other people's PyTorch models and trainers, kept apart from the packages of the usual tests.
install_libraries() {
  cmp -s scripts/library-requirements.txt build/libraries/requirements.txt && return
  rm -rf build/libraries
  build/venv/bin/pip install --quiet --no-deps --target build/libraries \
    --requirement scripts/library-requirements.txt >&2
  cp scripts/library-requirements.txt build/libraries/requirements.txt
}

make_venv() {
  install_packages ca-certificates python3-venv
  cmp -s scripts/requirements.txt build/venv/requirements.txt && return
  [[ -x build/venv/bin/pip ]] || /usr/bin/python3 -m venv build/venv
  echo "Installing Python packages; PyTorch is a large download" >&2
  build/venv/bin/pip install --quiet --no-compile --requirement scripts/requirements.txt >&2
  cp scripts/requirements.txt build/venv/
}

install_wheel() {
  scripts/wheel
  build/venv/bin/pip install --quiet --force-reinstall --no-deps dist/oarlock-*.whl
}

# Takes promtool out of Debian's prometheus package, into build/tools. Installing that would start a
# server on every interface, now and at each boot.
unpack_promtool() {
  [[ ! -x build/tools/promtool ]] && ! command -v promtool >/dev/null || return 0
  command -v apt-get >/dev/null || return 0
  echo "Unpacking promtool" >&2
  local root=()
  ((EUID == 0)) || root=(sudo)
  mkdir -p build/tools
  (
    cd build/tools
    apt-get download -qq prometheus 2>/dev/null ||
      { "${root[@]}" apt-get update -qq && apt-get download -qq prometheus; } >&2
    dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x --strip-components=3 ./usr/bin/promtool
    rm prometheus_*.deb
  )
}

# from_conda FOLDER PACKAGE...
from_conda() {
  [[ -d $1/conda-meta ]] ||
    micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$@"
}

# The S3 server that the tests start. Without it they are skipped, and say so.
install_seaweedfs() {
  local folder=$PWD/build/tools/seaweedfs
  command -v micromamba >/dev/null || return 0
  from_conda "$folder" seaweedfs >&2 || rm -rf "$folder"
}

has_nvcc() {
  [[ -n ${OARLOCK_NVCC:-} || -x ${CUDA_HOME:-}/bin/nvcc || -x /usr/local/cuda/bin/nvcc ]] ||
    command -v nvcc >/dev/null
}

# Adds NVIDIA's compiler to build/venv, and names it in OARLOCK_NVCC. PyTorch has brought the
# run-time, cuBLAS and NCCL there, and the compiler must be of their release.
install_nvcc() {
  make_venv
  local release site
  release=$(build/venv/bin/python -c 'import importlib.metadata as m; print(m.version("cuda-toolkit"))')
  site=$(build/venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  build/venv/bin/pip install --quiet --no-compile "cuda-toolkit[nvcc]==$release" >&2
  export OARLOCK_NVCC=$site/nvidia/cu${release%%.*}/bin/nvcc
}

# build_preset PRESET [TARGET...]
build_preset() {
  local preset=$1
  shift
  cmake --preset "$preset" $CMAKE_ARGS ${OARLOCK_NVCC:+"-DOARLOCK_NVCC=$OARLOCK_NVCC"} >/dev/null
  cmake --build --preset "$preset" --parallel "$(cores)" ${1:+--target "$@"} >&2
}
