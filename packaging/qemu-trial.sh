#!/bin/bash
# Follows docs/deployment.md on two emulated machines, to try what no test can: the packaged service,
# before and after a reboot. The branch has PCI NICs on vfio-pci, an IOMMU and hugepages. The hub has
# none of those, like a cheap VM, and shares a kernel interface.
#
#   left --e1000e-- branch ==virtio, e1000e== (router) --virtio-- hub --virtio-- right
#
# It needs root and about five minutes. Only making the guests' image uses the network. The rest runs
# in private namespaces, of which the script's own is the router and has an SSH link to each guest.
set -euo pipefail
[ $# = 2 ] || { echo "usage: $0 PACKAGE WORK_DIRECTORY" >&2; exit 2; }
mkdir -p "$2"
script=$(realpath "$0") package=$(realpath "$1") work=$(realpath "$2")
cd "$work"

declare -A site=([branch]=1 [hub]=2)
# The model, tap and PCI slot of each NIC that braid is to drive.
declare -A nics=([branch]="e1000e:left:11 virtio-net-pci:fibre:12 e1000e:lte:13" [hub]="virtio-net-pci:right:11 virtio-net-pci:uplink:12")

step() { printf '\n== %s\n' "$*"; }

# A minimal Debian 12 with what the package depends on and recommends. It is kept for the next run.
make_image() {
    rm -rf root ssh-key
    ssh-keygen -q -t ed25519 -N '' -C trial -f ssh-key
    cp "$package" braid.deb
    mmdebstrap --variant=apt --include="linux-image-amd64,systemd-sysv,udev,dbus,procps,openssh-server" \
        --include="driverctl,pciutils,$work/braid.deb" --hook-dir=/usr/share/mmdebstrap/hooks/file-mirror-automount \
        bookworm root
    chroot root dpkg --purge braid
    install -D -m 600 ssh-key.pub root/root/.ssh/authorized_keys
    for n in "${site[@]}"; do
        printf '[Match]\nMACAddress=02:00:00:00:00:0%s\n[Network]\nAddress=10.0.%s.2/24\n' "$n" "$n" \
            >"root/etc/systemd/network/ssh$n.network"
    done
    systemctl --root=root enable systemd-networkd
    cp -L root/vmlinuz root/initrd.img .
    mkfs.ext4 -q -d root image.new 3G
    mv image.new image
    rm -rf root
}

make_network() {
    mount -t tmpfs tmpfs /run
    sysctl -qw net.ipv4.ip_forward=1
    for link in ssh1:10.0.1.1 ssh2:10.0.2.1 fibre:192.0.2.1 lte:203.0.113.1 uplink:198.51.100.254; do
        ip tuntap add "${link%:*}" mode tap
        ip address add "${link#*:}/24" dev "${link%:*}"
        ip link set "${link%:*}" up
    done
}

# Moves a tap that QEMU has opened to a host of its own, on a site's LAN.
make_host() {
    ip netns add "$1"
    ip link set "$1" netns "$1"
    ip -n "$1" address add "192.168.$2.2/24" dev "$1"
    ip -n "$1" link set "$1" up
    ip -n "$1" route add default via "192.168.$2.1"
}

# Starts a guest. Its disk lasts until the trial ends.
power_on() {
    local n=${site[$1]} devices=() model tap slot
    [ "$1" = hub ] || devices=(-device "intel-iommu,aw-bits=48,intremap=on")
    for nic in ${nics[$1]}; do
        IFS=: read -r model tap slot <<<"$nic"
        [ "$model" = e1000e ] || model+=,disable-legacy=on,iommu_platform=on
        devices+=(-netdev "tap,id=$tap,ifname=$tap,script=no,downscript=no")
        devices+=(-device "$model,netdev=$tap,addr=$slot,mac=02:00:00:00:0$n:$slot,romfile=")
    done
    qemu-system-x86_64 -accel tcg -machine q35 -cpu max -m 1G -nodefaults -nic none -display none -daemonize \
        "${devices[@]}" -serial "file:$1.console" \
        -kernel vmlinuz -initrd initrd.img -append "root=/dev/vda rw console=ttyS0 quiet intel_iommu=on iommu=pt" \
        -drive file=image,format=raw,if=virtio,snapshot=on \
        -netdev "tap,id=ssh,ifname=ssh$n,script=no,downscript=no" \
        -device "virtio-net-pci,netdev=ssh,addr=10,mac=02:00:00:00:00:0$n,romfile="
}

on() {
    ssh -F none -i ssh-key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error \
        -o ConnectTimeout=20 -o ServerAliveInterval=20 "root@10.0.${site[$1]}.2" "set -e; $2"
}

eventually() {
    local give_up=$((SECONDS + 400))
    until "$@" >/dev/null 2>&1; do
        [ $SECONDS -lt $give_up ] || { echo "gave up on: $*" >&2; return 1; }
        sleep 2
    done
}

# A command on a guest must fail, with one line that holds these words.
refused() {
    local said
    if said=$(on "$1" "$3" 2>&1); then echo "not refused: $3" >&2; return 1; fi
    echo "$said"
    [[ $said == *"$2"* && $said != *$'\n'* ]]
}

status_is() { on branch 'braid status --json' | jq -e "$1"; }

carry_traffic() {
    eventually status_is '[.peers[].paths[] | select(.down == null)] | length == 2'
    for direction in "" --reverse; do
        ip netns exec right iperf3 --server --one-off --daemon
        eventually sh -c 'ip netns exec right ss -Hltn | grep 5201'
        ip netns exec left timeout 300 iperf3 --client 192.168.2.2 --bytes 32M $direction | grep receiver
        eventually sh -c '! ip netns exec right ss -Hltn | grep 5201'
    done
    on branch 'braid status; grep HugePages_ /proc/meminfo'
    status_is 'all(.ports[]; .tx_bytes > 1e6 and .rx_bytes > 1e6)'
    for guest in branch hub; do on $guest 'systemctl show -P NRestarts braid | grep -qx 0'; done
}

if [ $$ != 1 ]; then
    "$(dirname "$script")/../scripts/setup.sh" qemu
    [ -f image ] || make_image
    # As process 1 of its own namespaces, the script takes the guests with it when it ends.
    exec unshare --net --pid --mount-proc --fork --kill-child "$script" "$package" "$work"
fi

step "Boot, and install the package"
make_network
power_on branch
power_on hub
make_host left 1
make_host right 2
for guest in branch hub; do
    eventually on $guest true
    on $guest 'cat >braid.deb; dpkg -i braid.deb' <"$package"
done

step "Write both nodes' files"
on branch "braid init sites --branch-lan '00:11.0 192.168.1.1/24' \
    --branch-wan '00:12.0 192.0.2.2/24 via 192.0.2.1 name fibre' \
    --branch-wan '00:13.0 203.0.113.2/24 via 203.0.113.1 name lte' \
    --hub-lan 'enp0s17 192.168.2.1/24' --hub-wan 'enp0s18 shared' --hub-host 198.51.100.1
    mv sites/branch/* /etc/braid"
on branch 'tar -C sites/hub -c .' | on hub 'tar -C /etc/braid -x'

step "A machine that is not ready says why"
on branch 'braid doctor || test $? = 1'
refused branch "no PCI device" 'sed s/00:12.0/00:15.0/ /etc/braid/braid.toml >/etc/braid/absent.toml; braid run /etc/braid/absent.toml'
refused branch "still belongs to the kernel" 'braid run'
for nic in ${nics[branch]}; do on branch "driverctl set-override 0000:00:${nic##*:}.0 vfio-pci"; done
refused branch "hugepages" 'braid run'
on branch 'echo vm.nr_hugepages=128 >/etc/sysctl.d/80-braid.conf; sysctl -p /etc/sysctl.d/80-braid.conf'
refused branch "may not open /dev/vfio" 'cp -r /etc/braid /tmp; chown -R nobody /tmp/braid; runuser -u nobody braid run /tmp/braid/braid.toml'
refused hub "behind no IOMMU" 'sed s/enp0s17/00:11.0/ /etc/braid/braid.toml >/etc/braid/pci.toml; braid run /etc/braid/pci.toml'

step "Start the services"
on hub 'cd /etc/systemd/network
    printf "[Match]\nName=enp0s17\n[Network]\nLinkLocalAddressing=no\n" >lan.network
    printf "[Match]\nName=enp0s18\n[Network]\nAddress=198.51.100.1/24\nGateway=198.51.100.254\n" >wan.network
    networkctl reload; /lib/systemd/systemd-networkd-wait-online --interface=enp0s18'
for guest in branch hub; do on $guest 'braid doctor; systemctl enable --now braid; systemctl reload braid'; done
carry_traffic

step "Reboot"
for guest in branch hub; do on $guest 'touch /run/old; systemd-run --on-active=1 systemctl reboot'; done
for guest in branch hub; do eventually on $guest 'test ! -e /run/old; systemctl is-active braid'; done
carry_traffic

step "The watchdog replaces a node that hangs"
on hub 'systemctl kill --signal=STOP braid'
eventually on hub 'systemctl show -P NRestarts braid | grep -qx 1'
eventually ip netns exec left ping -c 1 -W 2 192.168.2.2
on hub 'journalctl --boot --unit braid --output cat'

step "The trial has passed"
