# shellcheck shell=bash
# Completion of verbatim(1) for bash. Only a PROGRAM's own arguments need bash-completion.

_verbatim_offer() {
    mapfile -t COMPREPLY < <(compgen "$@" -- "$current")
}

_verbatim_offer_files() {
    compopt -o filenames 2>/dev/null
    _verbatim_offer -f
}

_verbatim_options_of() {
    local settings='--device --devices --ports --name --route --quiet --verbose --fabric --dmabuf
        --rpma --key --listen --port --encrypt --fault --fault-file --seed --check --error-exitcode
        --skip-rules --suppressions --write-suppressions
        --require-traffic --trace --log --mtu --memlock --share --wire --peers'
    local chaos='--chaos --chaos-time --chaos-faults --chaos-kinds --chaos-file --chaos-save
        --shrink --timeout'

    case $1 in
    run) echo "$settings $chaos --linger" ;;
    env | doctor) echo "$settings" ;;
    cluster) echo "$settings $chaos --hosts --kind" ;;
    sweep) echo "$settings --timeout --json --call --program --accept-aborts --jobs --junit" ;;
    report) echo --output ;;
    inject | heal) echo --host --pid --program --between --from --to --fault-file ;;
    ps) echo --json ;;
    top) echo --interval --count --json ;;
    esac
}

# A cluster has a folder for each.
_verbatim_offer_hosts() {
    _verbatim_offer -W "$(cd "${VERBATIM_CLUSTER:-/dev/null}" 2>/dev/null && echo h[0-9]*)"
}

# Fails if the option takes no value.
_verbatim_offer_values() {
    case $1 in
    --device) _verbatim_offer -W 'ib roce mlx5 mlx5-roce efa' ;;
    --mtu) _verbatim_offer -W 'auto 256 512 1024 2048 4096 interface' ;;
    --kind) _verbatim_offer -W 'auto namespaces loopback' ;;
    --share) _verbatim_offer -W 'auto always' ;;
    --wire) _verbatim_offer -W 'auto roce' ;;
    --route) _verbatim_offer -W 'auto copy message' ;;
    --chaos-kinds) _verbatim_offer -W 'partition delay loss rate port unplug power' ;;
    --chaos-file | --chaos-save) _verbatim_offer_files ;;
    --chaos-time | --chaos-faults) COMPREPLY=() ;;
    --dmabuf) _verbatim_offer -W 'on off' ;;
    --rpma) _verbatim_offer -W 'verbatim system' ;;
    --listen) _verbatim_offer -W "$(command ls /sys/class/net 2>/dev/null)" ;;
    --suppressions | --write-suppressions) _verbatim_offer_files ;;
    --skip-rules | --pid | --peers) COMPREPLY=() ;;
    --host | --between | --from | --to) _verbatim_offer_hosts ;;
    --program) _verbatim_offer -c ;;
    --key | --fault-file | --trace | --log | --output | --junit) _verbatim_offer_files ;;
    --hosts | --devices | --ports | --name | --linger | --call | --jobs) COMPREPLY=() ;;
    --port | --fault | --seed | --error-exitcode | --timeout | --interval | --count) COMPREPLY=() ;;
    *) return 1 ;;
    esac
}

_verbatim_takes_value() {
    (_verbatim_offer_values "$1")
}

# The program's name is the word with this index.
_verbatim_offer_program() {
    if declare -F _command_offset >/dev/null; then
        _command_offset "$1"
    elif (($1 == COMP_CWORD)); then
        _verbatim_offer -c
    else
        _verbatim_offer_files
    fi
}

# The host's name is the word with this index.
_verbatim_offer_on() {
    if (($1 == COMP_CWORD)); then
        _verbatim_offer_hosts
    elif [[ ${COMP_WORDS[$1 + 1]} == -- ]] && (($1 + 1 < COMP_CWORD)); then
        _verbatim_offer_program $(($1 + 2))
    else
        _verbatim_offer -W --
    fi
}

# Bash cuts words at "=" and ":". This moves `index` past the pieces that were typed as one word.
_verbatim_skip_word() {
    while
        rest=${rest#"${COMP_WORDS[index]}"}
        ((++index <= COMP_CWORD)) && [[ $rest != [[:space:]]* ]]
    do :; done
    rest=${rest#"${rest%%[![:space:]]*}"}
}

_verbatim() {
    local current=$2 command=${COMP_WORDS[1]} rest=${COMP_LINE#"${COMP_LINE%%[![:space:]]*}"}
    local index=0 start option='' program=''

    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        _verbatim_offer -W 'run env cluster on sweep inject heal ps top report faults doctor keygen
            --help --version'
        return
    fi
    _verbatim_skip_word
    _verbatim_skip_word

    # `option` is the one whose value the word is, if any.
    while [[ -z $program ]] && ((index <= COMP_CWORD)); do
        start=$index
        _verbatim_skip_word
        if [[ -z $option && ${COMP_WORDS[start]} != -* && ! $command =~ ^(inject|heal)$ ]]; then
            program=$start
        elif ((index > COMP_CWORD)); then
            ((start == COMP_CWORD)) || option=${option:-${COMP_WORDS[start]}}
        elif [[ $option ]]; then
            option=
        elif [[ ${COMP_WORDS[start]} == -- ]]; then
            program=$index
        elif ((index == start + 1)) && _verbatim_takes_value "${COMP_WORDS[start]}"; then
            option=${COMP_WORDS[start]}
        fi
    done

    if [[ $option ]]; then
        _verbatim_offer_values "$option"
    elif [[ $program && $command == on ]]; then
        _verbatim_offer_on "$program"
    elif [[ $program && $command =~ ^(run|cluster|sweep)$ ]]; then
        _verbatim_offer_program "$program"
    elif [[ $program && ($command == keygen || $command == report) ]]; then
        _verbatim_offer_files
    else
        _verbatim_offer -W "$(_verbatim_options_of "$command") --help"
    fi
    return 0
}

complete -F _verbatim verbatim
