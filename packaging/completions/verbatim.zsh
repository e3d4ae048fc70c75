#compdef verbatim
# Completion of verbatim(1) for zsh.

local -a actions=(
    'run:run a program, with the device in it and its children'
    'env:print the same environment'
    'cluster:bring up hosts on this machine, and run a program on the first'
    'on:run a program on a host of the cluster'
    'sweep:fail each control call of a run in turn'
    'inject:strike running processes with faults'
    'heal:lift injected faults'
    'ps:list the processes that are on the device'
    'top:show live rates'
    'report:make an HTML page of a log'
    'faults:list what can be made to fail, and how'
    'doctor:say which routes are open here, and why not'
    'keygen:write a new key'
)
local -a settings=(
    '--device=[the kind of adapter to be]:adapter:(ib roce mlx5 mlx5-roce efa)'
    '--memlock[count registrations against ulimit -l]'
    '--mtu=[the active MTU of the ports]:MTU:(auto 256 512 1024 2048 4096 interface)'
    '--devices=[how many devices there are]:count:'
    '--ports=[how many ports each device has]:count:'
    '--name=[what the names of the devices begin with]:prefix:'
    '--share=[promise that no thread touches a range during ibv_reg_mr]:sharing:(auto always)'
    '--route=[the fastest route that bytes may take]:route:(auto copy message)'
    '--quiet[do not explain failures]'
    '--verbose[explain routes and every refusal]'
    '--fabric[make libfabric and MPI use the provider]'
    '--dmabuf=[whether dma-bufs can be registered]:state:(on off)'
    '--rpma=[whose librpma programs get]:library:(verbatim system)'
    '--key=[reach the hosts and users that have this key]:key:_files'
    '--listen=[go by this address, and listen there]:address or interface:_net_interfaces'
    '--port=[the TCP port]:port:'
    '--encrypt[encrypt all that goes to other hosts]'
    '--wire=[whether to speak RoCE v2 to the peers]:wire:(auto roce)'
    '*--peers=[the addresses that RoCE reaches and is open to]:subnets:'
    '*--fault=[cause a fault]:WHAT\:WHEN\:RESULT:'
    '--fault-file=[read faults from a file]:file of faults:_files'
    '--seed=[repeat the random choices of a run]:seed:'
    '--check[report bugs that a fast device hides]'
    '*--skip-rules=[switch off rules of the checker]:rules:'
    '--suppressions=[hide the reports that a file lists]:suppressions:_files'
    '--write-suppressions=[add a line to such a file for each report]:suppressions:_files'
    '--error-exitcode=[the exit status after such a report]:status:'
    '--require-traffic[fail a run in which no work request completed]'
    '--trace=[record the traffic as RoCE v2 packets]:pcap file:_files'
    '--log=[record what happens as JSON lines]:log file:_files'
)
local help='--help[list the commands and options]' json='--json[report in JSON]'
local -a specs program=('(-)1:program:_command_names -e' '(-)*::argument:_normal')

if ((CURRENT == 2)); then
    if [[ $PREFIX == -* ]]; then
        _arguments $help '--version[print the version]'
    else
        _describe command actions
    fi
    return
fi

local -a chaos=(
    '--chaos[draw link and device faults from the seed]'
    '--chaos-time=[the time that they span]:seconds:'
    '--chaos-faults=[how many are drawn]:count:'
    '--chaos-kinds=[which kinds are drawn]:kinds:(partition delay loss rate port unplug power)'
    '--chaos-file=[play a schedule that was printed or saved]:file:_files'
    '--chaos-save=[save the schedule]:file:_files'
    '--shrink[after a failure, find the faults that matter]'
    '--timeout=[when a run counts as a hang]:seconds:'
)

case $words[2] in
run) specs=($settings $chaos '--linger=[how long to wait for what is left running]:seconds:' $program) ;;
cluster) specs=($settings $chaos '--hosts=[how many hosts there are]:count:'
    '--kind=[what keeps the hosts apart]:kind:(auto namespaces loopback)' $program) ;;
on) specs=("1:host:($(print ${VERBATIM_CLUSTER:-/dev/null}/h<->(N:t)))" ${program/1:program/2:program}) ;;
sweep) specs=($settings $json '--timeout=[when a run counts as a hang]:seconds:'
    '*--call=[fail only these calls]:patterns:' '*--program=[fail calls only in these programs]:patterns:'
    '--accept-aborts[take an abort for no bug]' '--jobs=[how many attempts at a time]:count:'
    '--junit=[also write JUnit XML]:file:_files' $program) ;;
env | doctor) specs=($settings) ;;
inject | heal)
    local hosts="($(print ${VERBATIM_CLUSTER:-/dev/null}/h<->(N:t)))"
    specs=("*--host=[only on this host, or on its links]:host:$hosts" '*--pid=[only in this process]:process:_pids'
        '--program=[only in the processes of this program]:program:_command_names -e'
        "--between[the links between two ends]:end:${hosts}:other end:$hosts"
        "*--from=[the links from this end]:end:$hosts" "*--to=[the links to this end]:end:$hosts"
        '*--fault-file=[read faults from a file]:file of faults:_files' '*:WHAT\:WHEN\:RESULT:')
    ;;
ps) specs=($json) ;;
top) specs=($json '--interval=[the time between reports]:seconds:' '--count=[how many reports]:count:') ;;
report) specs=('--output=[where the page goes]:page:_files' '*:log:_files') ;;
keygen) specs=('1:new key:_files') ;;
*) return 1 ;;
esac

shift words
((CURRENT--))
_arguments -S $help $specs
