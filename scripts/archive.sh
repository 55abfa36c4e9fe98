# shellcheck shell=bash

# One input gives one archive, byte for byte, whoever packs it and when.
pack() {
  tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX "$@"
}

# architecture_of BINARY: as an image names it, from the machine in the ELF header.
architecture_of() {
  case $(od --address-radix=n --format=u2 --skip-bytes=18 --read-bytes=2 "$1" | xargs) in
    62) echo amd64 ;;
    183) echo arm64 ;;
    *) fail "$1 is no program for amd64 or arm64." ;;
  esac
}

# add_blob FOLDER MEDIA_TYPE [FIELD]: stores standard input under its digest, and prints its descriptor.
add_blob() {
  local digest
  cat >"$1/blob"
  digest=$(sha256sum <"$1/blob")
  echo "{\"mediaType\": \"application/vnd.oci.image.$2\", \"digest\": \"sha256:${digest%% *}\", \"size\": $(stat --format=%s "$1/blob")${3:+, $3}}"
  mv "$1/blob" "$1/blobs/sha256/${digest%% *}"
}

digest_in() {
  grep -oE '[0-9a-f]{64}' <<<"$1"
}

# write_image ARCHIVE NAME ENTRYPOINT_JSON ARCHITECTURE=FOLDER...: an OCI archive with a one-layer image for each.
# Tools that read only the format of `docker save` find the first.
write_image() (
  local archive=$1 name=$2 entrypoint=$3 work image platform layer config manifests=() names
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$work/blobs/sha256"
  for image in "${@:4}"; do
    platform="\"architecture\": \"${image%%=*}\", \"os\": \"linux\""
    layer=$(pack --directory="${image#*=}" . | add_blob "$work" layer.v1.tar)
    config=$(add_blob "$work" config.v1+json <<END
{$platform,
 "config": {"Entrypoint": $entrypoint, "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest_in "$layer")"]}}
END
    )
    manifests+=("$(add_blob "$work" manifest.v1+json "\"platform\": {$platform}" <<END
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": $config, "layers": [$layer]}
END
    )")
    [[ -f $work/manifest.json ]] || cat >"$work/manifest.json" <<END
[{"Config": "blobs/sha256/$(digest_in "$config")", "RepoTags": ["$name"], "Layers": ["blobs/sha256/$(digest_in "$layer")"]}]
END
  done
  # containerd takes this name as it stands, and the kubelet asks for the full one.
  [[ $name == */* ]] || name=docker.io/library/$name
  names="\"annotations\": {\"io.containerd.image.name\": \"$name\", \"org.opencontainers.image.ref.name\": \"${name##*:}\"}"
  index() { echo "{\"schemaVersion\": 2, \"mediaType\": \"application/vnd.oci.image.index.v1+json\", \"manifests\": [$1]}"; }
  index "$(index "$(IFS=, && echo "${manifests[*]}")" | add_blob "$work" index.v1+json "$names")" >"$work/index.json"
  echo '{"imageLayoutVersion": "1.0.0"}' >"$work/oci-layout"
  pack --file="$work/archive" --directory="$work" blobs index.json manifest.json oci-layout
  mv "$work/archive" "$archive"
)
