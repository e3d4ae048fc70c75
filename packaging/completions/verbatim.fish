# Completion of verbatim(1) for fish.

# Prints the program and its arguments so far. Fails while options may still follow.
function __verbatim_program
    set -l words (commandline -opc)
    contains -- "$words[2]" run cluster sweep on; or return
    if test $words[2] = on
        set -q words[3]; or return
        set -e words[3]
    end
    set -e words[1..2]
    while set -q words[1]
        switch $words[1]
            case --
                set -e words[1]
                string escape -- $words
                return 0
            case --device --route --share --dmabuf --rpma --key --listen --port --fault --fault-file \
                --skip-rules --suppressions --write-suppressions \
                --hosts --kind \
                --chaos-time --chaos-faults --chaos-kinds --chaos-file --chaos-save \
                --log --linger --output --call --program --jobs --junit \
                --devices --ports --name --mtu --seed --error-exitcode --trace --timeout
                set -e words[1]
            case '-*'
            case '*'
                string escape -- $words
                return 0
        end
        set -e words[1]
    end
    return 1
end

function __verbatim_takes_options_of
    set -l words (commandline -opc)
    contains -- "$words[2]" $argv; and not __verbatim_program >/dev/null
end

function __verbatim_complete_program
    complete --do-complete (string join -- ' ' (__verbatim_program) (commandline -ct))
end

function __verbatim_hosts
    command ls "$VERBATIM_CLUSTER" 2>/dev/null | string match -r '^h[0-9]+'
end

complete -c verbatim -f

set -l first -c verbatim -n 'test (count (commandline -opc)) = 1'
complete $first -a run -d 'Run a program, with the device in it and its children'
complete $first -a env -d 'Print the same environment'
complete $first -a cluster -d 'Bring up hosts on this machine, and run a program on the first'
complete $first -a on -d 'Run a program on a host of the cluster'
complete $first -a sweep -d 'Fail each control call of a run in turn'
complete $first -a inject -d 'Strike running processes with faults'
complete $first -a heal -d 'Lift injected faults'
complete $first -a ps -d 'List the processes that are on the device'
complete $first -a top -d 'Show live rates'
complete $first -a report -d 'Make an HTML page of a log'
complete $first -a faults -d 'List what can be made to fail, and how'
complete $first -a doctor -d 'Say which routes are open here, and why not'
complete $first -a keygen -d 'Write a new key'
complete $first -l version -d 'Print the version'
complete -c verbatim -n 'not __verbatim_program >/dev/null' -l help -d 'List the commands and options'

set -l setting -c verbatim -n '__verbatim_takes_options_of run env cluster sweep doctor'
complete $setting -l device -xa 'ib roce mlx5 mlx5-roce efa' -d 'The kind of adapter to be'
complete $setting -l memlock -d 'Count registrations against ulimit -l'
complete $setting -l mtu -xa 'auto 256 512 1024 2048 4096 interface' -d 'The active MTU of the ports'
complete $setting -l devices -x -d 'How many devices there are'
complete $setting -l ports -x -d 'How many ports each device has'
complete $setting -l name -x -d 'What the names of the devices begin with'
complete $setting -l share -xa 'auto always' -d 'Promise that no thread touches a range during ibv_reg_mr'
complete $setting -l route -xa 'auto copy message' -d 'The fastest route that bytes may take'
complete $setting -l quiet -d 'Do not explain failures'
complete $setting -l verbose -d 'Explain routes and every refusal'
complete $setting -l fabric -d 'Make libfabric and MPI use the provider'
complete $setting -l dmabuf -xa 'on off' -d 'Whether dma-bufs can be registered'
complete $setting -l rpma -xa 'verbatim system' -d 'Whose librpma programs get'
complete $setting -l key -rF -d 'Reach the hosts and users that have this key'
complete $setting -l listen -xa '(__fish_print_interfaces)' -d 'Go by this address, and listen there'
complete $setting -l port -x -d 'The TCP port'
complete $setting -l encrypt -d 'Encrypt all that goes to other hosts'
complete $setting -l wire -xa 'auto roce' -d 'Whether to speak RoCE v2 to the peers'
complete $setting -l peers -x -d 'The addresses that RoCE reaches and is open to'
complete $setting -l fault -x -d 'Cause a fault: WHAT:WHEN:RESULT'
complete $setting -l fault-file -rF -d 'Read faults from a file'
complete $setting -l seed -x -d 'Repeat the random choices of a run'
complete $setting -l check -d 'Report bugs that a fast device hides'
complete $setting -l skip-rules -x -d 'Switch off rules of the checker'
complete $setting -l suppressions -rF -d 'Hide the reports that a file lists'
complete $setting -l write-suppressions -rF -d 'Add a line to such a file for each report'
complete $setting -l error-exitcode -x -d 'The exit status after such a report'
complete $setting -l require-traffic -d 'Fail a run in which no work request completed'
complete $setting -l trace -rF -d 'Record the traffic as RoCE v2 packets'
complete $setting -l log -rF -d 'Record what happens as JSON lines'

set -l chaos -c verbatim -n '__verbatim_takes_options_of run cluster'
complete $chaos -l chaos -d 'Draw link and device faults from the seed'
complete $chaos -l chaos-time -x -d 'The time that they span'
complete $chaos -l chaos-faults -x -d 'How many are drawn'
complete $chaos -l chaos-kinds -xa 'partition delay loss rate port unplug power' -d 'Which kinds are drawn'
complete $chaos -l chaos-file -rF -d 'Play a schedule that was printed or saved'
complete $chaos -l chaos-save -rF -d 'Save the schedule'
complete $chaos -l shrink -d 'After a failure, find the faults that matter'
complete $chaos -l timeout -x -d 'When a run counts as a hang'

complete -c verbatim -n '__verbatim_takes_options_of sweep ps top' -l json -d 'Report in JSON'
complete -c verbatim -n '__verbatim_takes_options_of run' -l linger -x -d 'How long to wait for what is left running'
complete -c verbatim -n '__verbatim_takes_options_of sweep' -l timeout -x -d 'When a run counts as a hang'
set -l sweep -c verbatim -n '__verbatim_takes_options_of sweep'
complete $sweep -l call -x -d 'Fail only these calls'
complete $sweep -l program -x -d 'Fail calls only in these programs'
complete $sweep -l accept-aborts -d 'Take an abort for no bug'
complete $sweep -l jobs -x -d 'How many attempts at a time'
complete $sweep -l junit -rF -d 'Also write JUnit XML'
complete -c verbatim -n '__verbatim_takes_options_of top' -l interval -x -d 'The time between reports'
complete -c verbatim -n '__verbatim_takes_options_of top' -l count -x -d 'How many reports'
complete -c verbatim -n '__verbatim_takes_options_of cluster' -l hosts -x -d 'How many hosts there are'
complete -c verbatim -n '__verbatim_takes_options_of cluster' -l kind -xa 'auto namespaces loopback' -d 'What keeps the hosts apart'
complete -c verbatim -n '__verbatim_takes_options_of on; and test (count (commandline -opc)) = 2' \
    -a '(__verbatim_hosts)'
complete -c verbatim -n '__verbatim_takes_options_of report' -l output -rF -d 'Where the page goes'
complete -c verbatim -n '__verbatim_takes_options_of keygen report' -F

set -l place -c verbatim -n '__verbatim_takes_options_of inject heal'
complete $place -l host -xa '(__verbatim_hosts)' -d 'Only on this host, or on its links'
complete $place -l pid -xa '(__fish_complete_pids)' -d 'Only in this process'
complete $place -l program -xa '(__fish_complete_proc)' -d 'Only in the processes of this program'
complete $place -l between -xa '(__verbatim_hosts)' -d 'The links between two ends'
complete $place -l from -xa '(__verbatim_hosts)' -d 'The links from this end'
complete $place -l to -xa '(__verbatim_hosts)' -d 'The links to this end'
complete $place -l fault-file -rF -d 'Read faults from a file'

complete -c verbatim -n '__verbatim_takes_options_of run cluster sweep' -a '(__fish_complete_command)'
complete -c verbatim -n '__verbatim_program >/dev/null' -a '(__verbatim_complete_program)'
