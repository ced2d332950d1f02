#!/bin/busybox sh
# shellcheck shell=dash
# The first process of a test machine. It changes settings that no real host should have changed.
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t securityfs securityfs /sys/kernel/security
mount -t devtmpfs devtmpfs /dev
cd /tmp || exit
echo "Linux: $(uname -r)"

is_all_well=true
check() {
    if "$1" >log 2>&1; then
        echo "passed: $1"
    else
        is_all_well=false
        echo "FAILED: $1"
    fi
    cat log
}

# Emulation makes every trap and every look ahead many times dearer, so the budget is large.
watch() {
    racewatch attach "$target" --budget 50% --duration 120s --format json --output report.json "$@"
}

start() {
    "/bin/$1" 600 2 >result &
    target=$!
}

finds() {
    watch --until "$1"
    status=$?
    kill -9 "$target"
    [ $status = 66 ] && grep '"variable"' report.json
}

bpf_loads_and_watchpoints_fire() {
    racewatch doctor
}

the_fuse_is_named_as_the_kernel_has_it() {
    case $(uname -r) in
    6.[1-9].*) racewatch doctor | grep '^note .*shared_fuse' ;;
    *) racewatch doctor | grep '^ok .*shared_fuse' ;;
    esac
}

a_race_is_found_on_cpus_numbered_with_a_gap() {
    start race_double_total
    finds data-race && cp report.json race.json
}

a_guard_holds() {
    racewatch run --budget 0% --guard race.json -- /bin/race_double_total 5 4 | grep 'failures=0$' || return
    start race_double_total
    sleep 1
    racewatch guard add "$target" --from race.json && sleep 1 && racewatch guard list "$target" | grep 'passes [1-9]' &&
        racewatch guard lift "$target" && kill "$target" && wait "$target"
}

a_deadlock_is_found() {
    start deadlock_trade_items
    finds deadlock
}

cpus_may_come_and_go() {
    start race_double_total
    racewatch attach "$target" --budget 50% --duration 10s &
    monitor=$!
    for change in 1=1 2=0 2=1 1=0; do
        sleep 2
        echo "${change#*=}" >"/sys/devices/system/cpu/cpu${change%=*}/online"
    done
    wait $monitor
    status=$?
    kill "$target" && wait "$target" && { [ $status = 0 ] || [ $status = 66 ]; }
}

debians_paranoia_names_its_remedy() {
    echo 3 >/proc/sys/kernel/perf_event_paranoid
    /bin/setpriv --bounding-set=-sys_admin racewatch doctor | grep 'MISSING.*CAP_SYS_ADMIN'
}

lockdown_names_its_remedy() {
    echo integrity >/sys/kernel/security/lockdown && racewatch doctor &&
        echo confidentiality >/sys/kernel/security/lockdown && racewatch doctor | grep 'MISSING.*lockdown=integrity'
}

echo 0 >/sys/devices/system/cpu/cpu1/online
check bpf_loads_and_watchpoints_fire
check the_fuse_is_named_as_the_kernel_has_it
check a_race_is_found_on_cpus_numbered_with_a_gap
check a_guard_holds
check a_deadlock_is_found
check cpus_may_come_and_go
check debians_paranoia_names_its_remedy
check lockdown_names_its_remedy
$is_all_well && echo "passed: all"
poweroff -f
