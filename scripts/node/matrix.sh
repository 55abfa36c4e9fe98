# shellcheck shell=bash
# Follows faults from their cause to their end. Several can go on at once, since the node is slow.

: "${run:?}" "${timeout:?}"
matrix=$run/matrix.md
# Each by the fault's reason.
declare -A title condition_of pattern repair stage since seen_after

# fault TITLE REASON CONDITION PATTERN CAUSE REPAIR: the last two are scripts for the node.
# CONDITION is - for an event alone, and "cut" where the node cannot reach the API server until the repair.
fault() {
  step "$1"
  title[$2]=$1 condition_of[$2]=$3 pattern[$2]=$4 repair[$2]=$6 stage[$2]=caused
  # An earlier fault may have given this reason too.
  kubectl delete events --field-selector="reason=$2" >/dev/null
  on_node "$5" >>"$run/faults.log" || flunk "could not cause it: $(tail "$run/faults.log")"
  since[$2]=$SECONDS
}

# Reads the events, the conditions and the agent's own view into $run/look.
look() {
  {
    kubectl get events --field-selector=involvedObject.kind=Node,type=Warning \
      --output=jsonpath='{range .items[*]}event {.reason}: {.message}{"\n"}{end}'
    kubectl get node vm --output=jsonpath='{range .status.conditions[*]}{.type}={.status} {.reason}: {.message}{"\n"}{end}'
    # With loopback down, it would wait for minutes.
    on_node "timeout 3 busybox wget -qO- http://127.0.0.1:20267/metrics" | grep '^nodevigil_problem_active' || true
  } >"$run/look"
}

shows() {
  grep -qE "^$1" "$run/look"
}

is_seen() {
  case ${condition_of[$1]} in
    cut) shows "nodevigil_problem_active.reason=\"$1\". 1" ;;
    -) shows "event $1: .*${pattern[$1]}" ;;
    *) shows "event $1: .*${pattern[$1]}" && shows "${condition_of[$1]}=True .*$1: .*${pattern[$1]}" ;;
  esac
}

has_cleared() {
  local type=${condition_of[$1]/cut/NetworkProblem}
  shows "event $1: .*${pattern[$1]}" && shows "nodevigil_problem_active.reason=\"$1\". 0" &&
    { [[ $type == - ]] || shows "$type=False" || { shows "$type=True" && ! shows "$type=.*$1:"; }; }
}

# advance REASON: repairs a fault that has been seen, and records one that has cleared.
advance() {
  if [[ ${stage[$1]} == caused ]] && is_seen "$1"; then
    seen_after[$1]=$((SECONDS - ${since[$1]}))
    grep -E "^event $1: .*${pattern[$1]}" "$run/look" >>"$run/messages.txt" || true
    on_node "${repair[$1]}" >>"$run/faults.log" || flunk "could not repair $1: $(tail "$run/faults.log")"
    stage[$1]=repaired since[$1]=$SECONDS
  elif [[ ${stage[$1]} == repaired ]] && has_cleared "$1"; then
    echo "| ${title[$1]} | \`$1\` | ${seen_after[$1]} s | $((SECONDS - ${since[$1]})) s |" | tee -a "$matrix"
    unset "stage[$1]"
  elif ((SECONDS > ${since[$1]} + 2 * timeout)); then
    flunk "$1 is still ${stage[$1]}: $(grep -v ' 0$' "$run/look")"
  fi
}

advance_all() {
  local reason
  look
  for reason in "${!stage[@]}"; do advance "$reason"; done
  sleep 1
}

# follow REASON...: until these have cleared. All other faults move on meanwhile.
follow() {
  local reason
  for reason; do
    while [[ ${stage[$reason]:-} ]]; do advance_all; done
  done
}

follow_until_repaired() {
  while [[ ${stage[$1]} == caused ]]; do advance_all; done
}

follow_all() {
  follow "${!stage[@]}"
}
