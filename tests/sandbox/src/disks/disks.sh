# All that a sandbox does to loop devices and mounts, in its own mount namespace: bash disks.sh ROOT FUNCTION ARGUMENT...
# It is a script so that `keep` can clean up after the sandbox's own process has died.
set -eu
root=$1
shift
PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

fail() { echo "$*" >&2; exit 1; }

# keep OWNER: makes the image store, prints its own id, and cleans up when its input ends or that process dies.
keep() {
  trap '' HUP INT PIPE TERM
  mkdir "$root"
  trap clean_up EXIT
  mount -n -t tmpfs -o mode=755 volwarden "$root"
  mkdir "$root"/{claims,images,nodes,spare}
  truncate --size="$(($(stat -f -c '%b * %S' "$root") * 9 / 10))" "$root/store"
  mkfs.xfs -q -m reflink=1 "$root/store" >&2
  mount -n -o loop,discard "$root/store" "$root/images"
  # While this is open, the store's device number cannot pass to another sandbox.
  exec 3<"$root/images"
  store=$(mountpoint --fs-devno "$root/images")
  echo $$
  until read -r -t 1 || (($? <= 128)) || is_dying "$1"; do :; done
}

# A killed process keeps its pipes open for as long as one of its threads waits for a frozen file system.
is_dying() {
  local field value
  while read -r field value _; do
    case $field in
      State:) [[ $value != Z ]] || return 0 ;;
      SigPnd:) return $((!(0x$value & 0x100))) ;;
    esac
  done <"/proc/$1/status"
}

clean_up() {
  set +e
  # A writer dies only after a thaw, and a freeze that was under way can be undone only once it has returned.
  local deadline=$((SECONDS + 60))
  while kill_the_others && ((SECONDS < deadline)); do
    each_device thaw
    sleep 0.05
  done
  each_device release
  exec 3<&-
  umount -n --lazy "$root"
  rmdir "$root"
}

# Fails if no other process is in this mount namespace.
kill_the_others() {
  local thread id alone=1
  for thread in /proc/[0-9]*/task/*; do
    id=${thread#/proc/} id=${id%%/*}
    if [[ $id != "$$" && $thread/ns/mnt -ef /proc/$$/ns/mnt ]]; then
      kill -KILL "$id" 2>/dev/null
      alone=0
    fi
  done
  return $alone
}

# Lists the loop devices whose image is in our store: all of them, or the one given.
own_devices() {
  losetup --list --noheadings --output NAME,BACK-MAJ:MIN "$@" | while read -r device backing; do
    [[ $backing != "${store-none}" ]] || echo "$device"
  done
}

each_device() {
  local device
  for device in $(own_devices); do
    # Open, it cannot become another's between the check and the deed.
    { [[ -z $(own_devices "$device") ]] || "$1" "$device"; } 4<"$device"
  done
}

# A frozen file system outlives its last mount, so this makes one of its own.
thaw() {
  local type
  for type in ext4 xfs; do
    if [[ -d /sys/fs/$type/${1##*/} ]] && mount -n -t $type "$1" "$root/spare"; then
      fsfreeze --unfreeze "$root/spare" 2>/dev/null && echo "thawed $1, which was left frozen" >&2
      umount -n "$root/spare"
    fi
  done
}

# Loop devices are reused, and keep their settings.
count_writes() { echo 1 >"/sys/block/${1##*/}/queue/iostats"; }

release() {
  thaw "$1"
  count_writes "$1"
  losetup --detach "$1"
}

# acquire IMAGE MIB: prints the device.
acquire() {
  truncate --size=">$2M" "$1"
  losetup --find --show "$1"
}

# plug DEVICE LINK: shows the device in a node's /dev, as udev would.
plug() {
  count_writes "$1"
  cp -a --remove-destination "$1" "${2%/disk/by-id/*}"
  ln -sfn "../../${1##*/}" "$2"
}

unplug() { rm -f "$2" "${2%/disk/by-id/*}/${1##*/}"; }

# stage DEVICE TYPE FOLDER: formats a blank disk, and mounts it, as the driver does.
stage() {
  mkdir -p "$3"
  ! mountpoint -q "$3" || return 0
  local options=defaults blank=
  blkid --probe "$1" >/dev/null || { (($? == 2)) && blank=yes; }
  case $2 in
    # Lazy initialisation would go on writing to a disk that nobody uses.
    ext4) [[ -z $blank ]] || mkfs.ext4 -q -F -m0 -E lazy_itable_init=0,lazy_journal_init=0 "$1" ;;
    xfs) options=nouuid; [[ -z $blank ]] || mkfs.xfs -q "$1" ;;
    *) fail "loop disks have ext4 or xfs, not $2" ;;
  esac
  mount -n -t "$2" -o $options "$1" "$3"
  if [[ -n $blank ]]; then
    chmod 777 "$3"
    sync --file-system "$3"
  fi
}

unstage() {
  while [[ ! -L $1 ]] && mountpoint -q "$1"; do umount -n "$1"; done
  rm -rf --one-file-system "$1"
}

shows() { [[ $2 -ef $1 || $(mountpoint -q --fs-devno "$2") == "$(mountpoint --devno "$1")" ]]; }

# publish DEVICE PATH [STAGED]: without a staged file system, the claim is the device itself.
publish() {
  ! shows "$1" "$2" || return 0
  mkdir -p -m 1777 "${2%/*}"
  [[ ! -b $2 ]] && ! mountpoint -q "$2" || fail "an earlier claim of this name is still in use"
  if (($# == 2)); then
    ln -sT "$1" "$2"
  else
    mkdir -p "$2"
    mount -n --bind "$3" "$2"
  fi
}

unpublish() { ! shows "$1" "$2" || unstage "$2"; }

# Lets a container follow the mounts that come later, as systemd does on a node.
share() { mount -n --make-shared "$root"; }

on_machine() { exec "$@"; }

with_claims() {
  local usage='usage: with-claims NAMESPACE CLAIM... -- COMMAND'
  (($# >= 3)) && [[ $1 =~ ^[a-z0-9][-a-z0-9]*$ && " ${*:2:$#-2} " == *' -- '* ]] || fail "$usage"
  local namespace=$1 folder=$root/claims/$1
  shift
  while [[ $1 != -- ]]; do
    [[ -b $folder/$1 ]] || mountpoint -q "$folder/$1" ||
      fail "claim $namespace/$1 is not mounted: wait until a Pod that uses it is running"
    shift
  done
  shift
  mkdir -p -m 1777 "$folder"
  cd "$folder"
  exec "$@"
}

"$@"
