#!/bin/sh
# Installs whatever building and the demo need and this machine lacks. An argument adds what the
# tests, the package, the comparison with DPDK's programs or the trial in QEMU need.
set -eu

packages="build-essential ca-certificates pkg-config libclang-dev libdpdk-dev iproute2 ethtool"
[ "$(uname -m)" != x86_64 ] || packages="$packages libipsec-mb-dev"
drivers=""
case "${1:-}" in
test)
    packages="$packages iputils-ping nftables conntrack dnsmasq-base shellcheck debhelper systemd"
    drivers=librte-net-af-xdp
    ;;
deb) packages="$packages debhelper" ;;
compare)
    packages="$packages dpdk dpdk-dev dpdk-doc iperf3 wireguard-tools"
    drivers=librte-crypto-ipsec-mb
    ;;
qemu) packages="$packages qemu-system-x86 mmdebstrap e2fsprogs openssh-client iperf3 jq" ;;
esac

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install() {
    missing=""
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q "ok installed" || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    echo "Installing:$missing"
    as_root apt-get update -qq
    # DPDK's recommended packages would pull in a kernel.
    # shellcheck disable=SC2086
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
}

# Debian 13 has a package for promtool. On Debian 12 it is in prometheus, whose installation would start a server.
unpack_promtool() {
    tools="$(dirname "$0")/../target/tools"
    [ ! -x "$tools/promtool" ] || return 0
    mkdir -p "$tools"
    as_root apt-get update -qq
    (
        cd "$tools"
        package=$(apt-cache search --names-only '^promtool$' | cut -d' ' -f1)
        apt-get download -qq "${package:=prometheus}"
        dpkg-deb --fsys-tarfile "$package"_*.deb | tar -x --strip-components 3 ./usr/bin/promtool
        rm "$package"_*.deb
    )
}

if command -v dpkg-query >/dev/null; then
    # shellcheck disable=SC2086
    install $packages
    # The name of a driver's package ends in DPDK's ABI version: 23 on Debian 12, and 25 on Debian 13.
    abi_version=$(dpkg-query -W -f '${Depends}' libdpdk-dev | sed -n 's/.*librte-eal\([0-9.]*\).*/\1/p')
    for driver in $drivers; do install "$driver$abi_version"; done
    [ "${1:-}" != test ] || unpack_promtool
else
    echo "This is not Debian. Make sure that you have the equivalents of: $packages $drivers" >&2
fi

# Debian's own Rust is too old.
required_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$(dirname "$0")/../Cargo.toml")
installed_version=$(cargo --version 2>/dev/null | cut -d' ' -f2)
if [ "$(printf '%s\n' "$required_version" "${installed_version:-0}" | sort -V | head -n 1)" != "$required_version" ]; then
    echo "Installing Rust $required_version or later with rustup"
    if command -v rustup >/dev/null; then
        rustup update stable
        rustup override set stable
    else
        command -v curl >/dev/null || install curl
        installer=$(curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs)
        sh -c "$installer" rustup-init -y --no-modify-path
    fi
fi
