use racewatch_daemon::select::{Facts, Names};

use super::*;

const ID: &str = "4f1c9d2e7a6b8c0d1e2f3a4b5c6d7e8f9a0b1c2d3e4f5a6b7c8d9e0f1a2b3c4d";
const UID: &str = "0d9f3b52-6c1e-4a7f-9b8d-2e5c7a1f4b60";

fn selects(rules: &str, exe: &str, cgroups: &str) -> bool {
    let config = parse(&format!("[[service]]\nname = 'a'\n{rules}")).unwrap();
    let names = Names::parse(&[format!("shop_cache-7d9_{UID}")], &[format!("cache-7d9_shop_main-app-{ID}.log")]);
    config.services[0].selector.matches(&Facts::new(exe, cgroups), None, &names)
}

#[test]
fn an_executable_is_chosen_by_its_whole_path_even_when_deleted() {
    let chosen =
        ["/usr/bin/memcached", "/usr/bin/memcached (deleted)", "/usr/bin/memcached2", "/tmp/usr/bin/memcached"];
    assert_eq!(chosen.map(|exe| selects("exe = '/usr/bin/memcached'", exe, "")), [true, true, false, false]);
    assert_eq!(chosen.map(|exe| selects("exe = '*/memcached'", exe, "")), [true, true, false, true]);
}

#[test]
fn every_cgroup_layout_names_a_unit_alike() {
    let layouts = [
        "0::/system.slice/shop.service\n",
        "4:cpu,cpuacct:/\n1:name=systemd:/system.slice/shop.service\n",
        "4:memory:/system.slice\n1:name=systemd:/system.slice/shop.service/a\n0::/system.slice/shop.service/a\n",
    ];
    for cgroups in layouts {
        let rules = ["unit = 'shop'", "unit = 'sh*.service'", "cgroup = '/system.slice/shop.service/'"];
        assert_eq!(rules.map(|rule| selects(rule, "/a", cgroups)), [true; 3], "{cgroups}");
        let rules = ["unit = 'sho'", "cgroup = '/system.slice/shop'", "unit = 'shop'\nexe = '/b'"];
        assert_eq!(rules.map(|rule| selects(rule, "/a", cgroups)), [false; 3], "{cgroups}");
    }
}

#[test]
fn a_users_own_unit_does_not_pass_for_the_systems() {
    assert!(!selects("unit = 'shop'", "/a", "0::/user.slice/user-1000.slice/user@1000.service/app.slice/shop.service"));
}

#[test]
fn containers_and_pods_are_found_under_each_runtime() {
    let slice = UID.replace('-', "_");
    let paths = [
        format!("0::/kubepods/burstable/pod{UID}/{ID}"),
        format!("0::/../../kubepods-burstable.slice/kubepods-burstable-pod{slice}.slice/cri-containerd-{ID}.scope"),
        format!("0::/kubepods.slice/kubepods-pod{slice}.slice/crio-{ID}.scope/container"),
    ];
    for path in &paths {
        let rules =
            [&*format!("pod = '{UID}'"), "pod = 'shop/cache-*'\ncontainer = 'main-app'", "container = '4F1C9D2E7A6B'"];
        assert_eq!(rules.map(|rule| selects(rule, "/a", path)), [true; 3], "{path}");
        let rules = ["pod = 'test/cache-*'", "container = 'app'", "container = '4f1c9d2e7a6c'"];
        assert_eq!(rules.map(|rule| selects(rule, "/a", path)), [false; 3], "{path}");
    }
    let scopes = ["docker", "libpod", "libpod-conmon"].map(|runtime| format!("0::/a.slice/{runtime}-{ID}.scope"));
    assert_eq!(scopes.map(|path| selects("container = '4f1c9d2e7a6b'", "/a", &path)), [true, true, false]);
}
