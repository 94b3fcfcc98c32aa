#!/bin/sh
# Runs braid beside Debian's testpmd, l3fwd and ipsec-secgw, wireguard-go and kernel MPTCP. All cases take about
# 15 minutes. Run it as root, on an otherwise idle machine with at least two CPUs.
#
# Usage: [ROUNDS=3] bench/compare.sh [forward|per-nic|tunnel|latency|kernel|bond [SIZE]]
set -eu
cd "$(dirname "$0")/.."
scripts/setup.sh compare
PATH="$HOME/.cargo/bin:$PATH" cargo build --release --locked -p braid -p braid-bench --bins --example compare

# DPDK ships these two as source. They ask for NIC features that virtual ports lack.
examples=target/dpdk-examples
[ -d "$examples" ] || cp -r /usr/share/dpdk/examples "$examples"
for name in l3fwd ipsec-secgw; do
    [ ! -e "$examples/$name/build/$name" ] || continue
    sed -i -E 's/= RTE_ETH_(RX_OFFLOAD_CHECKSUM|MQ_RX_RSS)/= 0/' "$examples/$name"/*.c
    make -s -C "$examples/$name" shared \
        CFLAGS="$(pkg-config --cflags libdpdk) -O3 -march=native -w -DALLOW_EXPERIMENTAL_API -I../common -I../common/sse"
done

target/release/examples/compare target/release/braid \
    "$examples/l3fwd/build/l3fwd" "$examples/ipsec-secgw/build/ipsec-secgw" "$@"
