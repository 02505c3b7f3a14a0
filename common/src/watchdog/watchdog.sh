#!/bin/sh
# Kills process groups when standard input ends or a deadline passes.
# The arguments are folders to remove at the end. Each line of input is one of:
#   watch SLOT GROUP | forget SLOT | deadline SERIAL SECONDS
# It must lead a process group of its own, which it kills when it is done.

# Whatever ends the parent must not end us first.
trap '' HUP INT QUIT TERM

# POSIX `read` has no timeout, so each deadline starts a timer that writes into the stream.
add_timers() {
  while read -r verb key value; do
    echo "$verb $key $value"
    if [ "$verb" = deadline ]; then
      { sleep "$value"; echo "ring $key"; } &
      jobs >/dev/null # lets the shell forget finished timers
    fi
  done
  echo end
}

# The table is the variables group_0, group_1 and so on, as POSIX has no arrays.
set_slot() {
  eval "group_$1=$2"
}

kill_slot() {
  eval "group=\$group_$1"
  [ -z "$group" ] || kill -s KILL -- "-$group"
  set_slot "$1" ''
}

kill_all() {
  slot=0
  while [ "$slot" -lt "$slots" ]; do
    kill_slot "$slot"
    slot=$((slot + 1))
  done
}

supervise() {
  slots=0 group='' latest='' overdue=''
  while read -r verb key value; do
    case $verb in
      watch)
        set_slot "$key" "$value"
        [ "$key" -lt "$slots" ] || slots=$((key + 1))
        [ -z "$overdue" ] || kill_slot "$key"
        ;;
      forget) set_slot "$key" '' ;;
      deadline) latest=$key overdue='' ;;
      ring) [ "$key" != "$latest" ] || { overdue=yes; kill_all; } ;;
      end) break ;;
    esac
  done
  kill_all
  # A process that is still dying can add one more file.
  [ $# -eq 0 ] || rm -rf -- "$@" || { sleep 1; rm -rf -- "$@"; }
  kill -s KILL 0
}

add_timers | supervise "$@"
