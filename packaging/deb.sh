#!/bin/sh
# Packages a built program, and leaves braid_VERSION_ARCH.deb in a directory.
set -eu
[ $# = 2 ] || { echo "usage: $0 PROGRAM DIRECTORY" >&2; exit 2; }

source=$(realpath "$(dirname "$0")/..")
mkdir -p "$2"
program=$(realpath "$1") output=$(realpath "$2") stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/braid/completions"
cd "$stage/braid"

cp "$program" braid
cp -r "$source/packaging/debian" "$source/README.md" "$source/CHANGELOG.md" "$source/docs" "$source/configs" .
cp "$source/LICENSE" debian/copyright
# Trying the examples in a checkout leaves keys beside them.
find configs \( -name '*.key' -o -name '*.sock' \) -delete
./braid man man
./braid completions bash >completions/braid
./braid completions fish >completions/braid.fish
./braid completions zsh >completions/_braid

cat >debian/changelog <<END
$(./braid --version | sed 's/ \(.*\)/ (\1-1)/') unstable; urgency=medium

  * See changelog.gz.

 -- $(sed -n 's/^Maintainer: //p' debian/control)  $(date -R -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}")
END

dpkg-buildpackage --build=binary --no-sign
mv "$stage"/*.deb "$output"
echo "Built" "$output"/braid_*.deb
