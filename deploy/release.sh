#!/bin/sh
# Builds release archives and their checksums into dist/VERSION. Needs Go, git and shasum.
set -eu

version=${1:-}
case $version in
'' | [!0-9A-Za-z]* | *[!0-9A-Za-z.+-]*)
	echo "usage: $0 VERSION, such as v1.2.0" >&2
	exit 2
	;;
esac

cd "$(dirname "$0")/.."
out=dist/$version
mkdir -p "$out"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for os in linux darwin; do
	for arch in amd64 arm64; do
		name=wsbroker_${version}_${os}_$arch
		CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath \
			-ldflags "-s -w -X github.com/wsbroker/wsbroker/internal/build.release=$version" \
			-o "$work/wsbroker" ./cmd/wsbroker
		# git writes the same archive on any system, and leaves out untracked files such as .env.
		git ls-files -z README.md docs deploy |
			xargs -0 git archive --prefix="$name/" --add-file="$work/wsbroker" --output="$out/$name.tar.gz" HEAD
		echo "$out/$name.tar.gz"
	done
done

cd "$out"
shasum -a 256 -- *.tar.gz >SHA256SUMS
echo "$out/SHA256SUMS"
