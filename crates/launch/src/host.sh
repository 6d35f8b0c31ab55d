# shellcheck shell=sh disable=SC2154,SC3045
# What `up`, `down` and `logs` do on a node's host. They send this text to `sh`, followed by one
# call of a function, so that no argument appears on a command line. $dir is the node's folder.
set -eu
unset TENSORFERRY_TOKEN TENSORFERRY_ADDRESS TENSORFERRY_TRANSPORT

# Names one run of a process: an id alone may since have gone to another. Empty once it has ended.
identity() {
  stat=$(cat "/proc/$1/stat" 2>/dev/null) || return 0
  # shellcheck disable=SC2086
  set -- ${stat##*) }
  # A process whose first thread has ended still holds its port until the last one has.
  [ "$1" = Z ] && [ "${18}" -le 1 ] || echo "$(cat /proc/sys/kernel/random/boot_id)/${20}"
}

is_running() {
  [ -s "$dir/process" ] && read -r pid started launch wire build <"$dir/process" &&
    [ "$(identity "$pid")" = "$started" ]
}

lock() {
  (umask 077 && mkdir -p "$dir")
  exec 9>"$dir/lock"
  flock 9
}

# Prints the roster, and if the node runs its wire version, build, token and file. Each ends in NUL.
survey() {
  cat "$dir/roster.json" 2>/dev/null || true
  printf '\0'
  if is_running; then
    printf '%s\0' "$wire" "$build" "$(cat "$dir/token" 2>/dev/null)" "$(cat "$dir/deployment.json")"
  fi
}

# Prints the folder and the file of each node that runs here, of any cluster. Each ends in NUL.
neighbours() {
  root=${dir%/*/*}
  for dir in "$root"/*/*; do
    if is_running; then printf '%s\0' "${dir#"$root"/}" "$(cat "$dir/deployment.json")"; fi
  done
}

# keep_roster TEXT
keep_roster() {
  lock
  printf '%s' "$1" >"$dir/roster.new"
  mv -f "$dir/roster.new" "$dir/roster.json"
}

# Prints the checksum of the copied command, if there is one.
checksum() {
  [ ! -x "$dir/tensorferry" ] || sha256sum <"$dir/tensorferry"
}

# install CHECKSUM: puts an upload in place, once it is known to be whole.
install() {
  [ "$(sha256sum <"$dir/upload")" = "$1  -" ] || { echo "the copy arrived damaged" >&2; exit 1; }
  chmod 700 "$dir/upload"
  mv -f "$dir/upload" "$dir/tensorferry"
}

# version COMMAND...
version() {
  "$@" --version
}

# start LAUNCH WIRE BUILD FILE TOKEN NAME OPTION COMMAND...
start() {
  lock
  if is_running || [ "$(cat "$dir/undone" 2>/dev/null)" = "$1" ]; then return; fi
  record="$1 $2 $3" name=$6 option=$7
  export TENSORFERRY_BUILD="$3"
  rm -f "$dir/token" "$dir/move-nothing"
  (
    umask 077
    printf '%s' "$4" >"$dir/deployment.json"
    [ -z "$5" ] || printf '%s\n' "$5" >"$dir/token"
    : >>"$dir/log"
    wc -c <"$dir/log" >"$dir/log-start"
    [ -e "$dir/journal" ] || echo "$1" >"$dir/journal-launch"
    case $4 in *'"disk_dir": "'*) : >"$dir/had-disks" ;; esac
  )
  shift 7
  ulimit -l "$(ulimit -H -l)" 2>/dev/null || true
  cd "$dir"
  # This outlives an `up` that is interrupted, and keeps the lock, so no node goes unrecorded.
  (
    trap '' HUP INT
    setsid "$@" node "$dir/deployment.json" "--name=$name" --folder=. ${option:+"$option"} \
      >>log 2>&1 9>&- &
    echo "$! $(identity $!) $record" >process
  )
}

# ask QUESTION COMMAND...: the command finds the token beside the question.
ask() {
  (umask 077 && mkdir -p "$dir")
  printf '%s' "$1" >"$dir/question-$$.json"
  trap 'rm -f "$dir/question-$$.json"' EXIT
  shift
  "$@" probe --json "$dir/question-$$.json"
}

# stop TENTHS MOVES [LAUNCH]: unless MOVES is true, the node moves no rows to its peers. It leaves
# a process alone that another launch started.
stop() {
  [ -d "$dir" ] || [ $# = 3 ] || return 0
  lock
  # That launch's `start` may still be on its way.
  [ $# = 2 ] || echo "$3" >"$dir/undone"
  is_running && [ "${3:-$launch}" = "$launch" ] || return 0
  [ "$2" = true ] || : >"$dir/move-nothing"
  if end TERM "$1"; then
    echo stopped
  elif end KILL 300; then
    echo killed
  else
    echo "process $pid does not end, even when killed" >&2
    exit 1
  fi
  rm -f "$dir/process" "$dir/token"
}

had_disks() {
  [ ! -e "$dir/had-disks" ] || echo yes
}

# remove_journal [LAUNCH]: leaves a journal alone that another launch began.
remove_journal() {
  [ -e "$dir/journal" ] || return 0
  lock
  ! is_running && { [ $# = 0 ] || [ "$(cat "$dir/journal-launch")" = "$1" ]; } || return 0
  # Half a journal would keep the next controller from starting.
  rm -rf "$dir/journal-removed"
  mv "$dir/journal" "$dir/journal-removed"
  rm -rf "$dir/journal-removed"
}

# end SIGNAL TENTHS
end() {
  kill -s "$1" "$pid" || true
  left=$2
  while is_running; do
    [ "$((left -= 1))" -ge 0 ] || return 1
    sleep 0.1
  done
}

# log LINES [follow]: LINES is as tail has it. The older files count too, unless it follows.
log() {
  [ -e "$dir/log" ] || { echo "it has no log, since \`up\` has not started it" >&2; exit 1; }
  # 141 is SIGPIPE: the reader has seen enough.
  if [ $# = 2 ]; then
    tail -n "$1" -F "$dir/log"
  else
    cat "$dir/log.3" "$dir/log.2" "$dir/log.1" "$dir/log" 2>/dev/null | tail -n "$1"
  fi || [ $? = 141 ]
}

# latest_log LINES: the last lines, of those since the node was last started.
latest_log() {
  skipped=$(cat "$dir/log-start" 2>/dev/null) || skipped=0
  # The log may have been rotated since.
  [ "$skipped" -le "$(wc -c <"$dir/log")" ] || skipped=0
  tail -c "+$((skipped + 1))" "$dir/log" | tail -n "$1"
}
