use racewatch_code::Image;
use racewatch_code::scan::{self, Place, StaticSite};
use racewatch_model::report::Action;

use crate::common::{build, symbol};

const COMMANDS: [&str; 6] = [
    "gcc -O2",
    "gcc -O2 -fno-pie -static",
    "gcc -O2 -shared -fPIC",
    "gcc -O2 -fno-omit-frame-pointer",
    "gcc -O0",
    "clang -O2",
];

fn sites(image: &Image, function: &str) -> Vec<StaticSite> {
    scan::function(image, symbol(image, function).range)
}

fn global(image: &Image, name: &str) -> Place {
    Place::Global(symbol(image, name).range.start)
}

#[test]
fn sites_tell_place_update_atomicity_and_locking() {
    for command in COMMANDS {
        let image = &build(command, "sites.c").image();
        let write = |function| sites(image, function).into_iter().find(|site| site.action == Action::Write).unwrap();
        let traits = |function| (write(function).place, write(function).update, write(function).atomic);

        assert_eq!(traits("bump"), (global(image, "counter"), true, false), "{command}");
        assert_eq!(traits("scale"), (global(image, "counter"), true, false), "{command}");
        assert!(sites(image, "scale").iter().all(|site| site.update && site.size == 8), "{command}");
        assert_eq!(traits("overwrite"), (global(image, "counter"), false, false), "{command}");
        assert_eq!(traits("add_atomically"), (global(image, "atomic_total"), true, true), "{command}");
        // Unoptimised code reloads the pointer between the load and the store.
        assert_eq!(traits("weigh"), (Place::Field { offset: 16 }, command != "gcc -O0", false), "{command}");
        let element = write("count_in");
        assert_eq!(
            (element.place, element.array.map(Place::Global)),
            (Place::Indexed, Some(global(image, "buckets"))),
            "{command}"
        );

        let mixed = sites(image, "under_lock").into_iter().filter(|site| site.place == global(image, "mixed"));
        let mixed: Vec<_> = mixed.map(|site| (site.action, site.locked)).collect();
        assert_eq!(mixed, [(Action::Write, true), (Action::Read, false)], "{command}");
        assert_eq!(sites(image, "private_only"), [], "{command}");

        let takes_lock = ["under_lock", "bump"].map(|name| scan::takes_lock(image, symbol(image, name).range));
        assert_eq!(takes_lock, [true, false], "{command}");
    }
}

#[test]
fn bare_updates_rank_first_and_safe_globals_last() {
    let built = build("gcc -O2", "sites.c");
    let (image, candidates) = (built.image(), scan::candidates(&built.stripped(), |_| true));
    let rank = |name| candidates.iter().position(|candidate| candidate.place == global(&image, name)).unwrap();
    assert_eq!(rank("counter"), 0);
    assert_eq!(
        candidates[0].reason,
        "Updated by a plain load and store with no lock in sight (4 sites in 3 functions)."
    );
    assert!(["buckets", "mixed", "guarded", "atomic_total", "setting"].map(rank).is_sorted());
}

#[test]
fn a_go_stack_check_is_no_site() {
    let image = build("go build", "stack.go").image();
    assert_eq!(sites(&image, "main.outer"), []);
    let count = global(&image, "main.count");
    assert!(sites(&image, "main.capture").iter().any(|site| site.place == count && site.update));
}
