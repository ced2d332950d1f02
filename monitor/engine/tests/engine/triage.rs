use racewatch_engine::triage::{
    Code, Conduct, Declared, Disorder, Evidence, Ruling, Side, Story, Validation, Written, rule,
};
use racewatch_model::report::Action::{self, Read, Write};
use racewatch_model::report::Kind;
use racewatch_model::report::Verdict::{self, Benign, Confirmed, Suspected};
use racewatch_model::{Form, Link, Shape};

const PLAIN: Declared = Declared::Plain { bit_field: false, several: false };

pub fn side(address: u64, action: Action) -> Side {
    let access = crate::access(address, action, Form::Plain);
    Side { access, size: 8, code: Code::Program, written: Written::Unknown, validation: Validation::None }
}

/// A plain store against a plain `other`, of a plain type, as atomic built-ins would also give.
fn evidence(other: Action, change: impl FnOnce(&mut Evidence)) -> Evidence {
    let sides = [side(0x10, Write), side(0x20, other)];
    let mut evidence = Evidence {
        sides,
        declared: PLAIN,
        conduct: Default::default(),
        varies: true,
        synchronises: false,
        story: Story::Race,
        races: false,
        is_done: [false; 2],
    };
    change(&mut evidence);
    evidence
}

fn verdict(other: Action, change: impl FnOnce(&mut Evidence)) -> Verdict {
    rule(&evidence(other, change)).verdict
}

const UPDATES: Conduct =
    Conduct { updates: true, loses_updates: false, repeats: 0, changes: false, follows_test: false };
const LOSES: Conduct = Conduct { loses_updates: true, ..UPDATES };

#[test]
fn a_plain_type_alone_proves_nothing() {
    assert_eq!(verdict(Read, |_| {}), Suspected);
    assert_eq!(verdict(Write, |_| {}), Suspected);
}

#[test]
fn an_update_is_confirmed_only_once_it_was_overtaken_by_a_write() {
    let pending = rule(&evidence(Write, |it| it.conduct[0] = UPDATES));
    assert_eq!((pending.verdict, pending.conclusive), (Suspected, false));
    assert_eq!(verdict(Write, |it| it.conduct[0] = LOSES), Confirmed);
    assert_eq!(verdict(Write, |it| (it.conduct[0], it.sides[1].access.form) = (LOSES, Form::Atomic)), Confirmed);
    assert_eq!(verdict(Read, |it| it.conduct[0] = LOSES), Suspected);
}

#[test]
fn a_lost_update_on_an_atomic_is_no_data_race() {
    let ruling = rule(&evidence(Write, |it| (it.conduct[0], it.declared) = (LOSES, Declared::Synchronisation)));
    assert_eq!((ruling.kind, ruling.verdict), (Kind::DataRace, Benign));
    assert!(!ruling.conclusive);
}

#[test]
fn a_copy_is_confirmed_unless_the_reader_may_validate() {
    let copy = |validation| verdict(Read, |it| (it.sides[0].code, it.sides[1].validation) = (Code::Copy, validation));
    assert_eq!([Validation::None, Validation::Possible, Validation::Prompt].map(copy), [Confirmed, Suspected, Benign]);
    assert_eq!(verdict(Write, |it| (it.sides[0].code, it.varies) = (Code::Copy, false)), Suspected);
}

#[test]
fn a_plain_access_proves_nothing_after_a_store_that_may_have_handed_the_bytes_over() {
    let after_store = |action, change: fn(&mut Evidence)| {
        rule(&evidence(action, |it| {
            (it.is_done[0], it.sides[1].code) = (true, Code::Copy);
            change(it);
        }))
    };
    let reuse = after_store(Write, |_| {});
    assert_eq!((reuse.verdict, reuse.conclusive), (Suspected, false));
    assert_eq!(after_store(Write, |it| it.is_done = [true; 2]).verdict, Suspected);
    assert_eq!(after_store(Write, |it| it.is_done = [false, true]).verdict, Confirmed);
    assert_eq!(after_store(Write, |it| it.sides[0].written = Written::Assigned).verdict, Confirmed);
    assert_eq!(after_store(Read, |_| {}).verdict, Suspected);
    let load = |follows_test| {
        verdict(Read, |it| {
            (it.is_done[0], it.sides[1].written, it.conduct[1].follows_test) = (true, Written::Folded, follows_test);
        })
    };
    assert_eq!([false, true].map(load), [Confirmed, Suspected]);
}

#[test]
fn no_later_check_makes_a_shared_ptr_safe_to_copy() {
    let copy = |written| {
        verdict(Read, |it| {
            it.sides[0].written = Written::InSmartPointer;
            (it.sides[1].written, it.sides[1].validation) = (written, Validation::Possible);
        })
    };
    assert_eq!([Written::InSmartPointer, Written::Unknown].map(copy), [Confirmed, Suspected]);
}

#[test]
fn a_wide_load_may_be_a_search_but_a_wide_store_is_no_atomic() {
    assert_eq!(verdict(Read, |it| it.sides[1].size = 32), Suspected);
    assert_eq!(verdict(Read, |it| it.sides[0].size = 16), Suspected);
    assert_eq!(verdict(Read, |it| it.sides[0].size = 32), Confirmed);
    assert_eq!(verdict(Read, |it| it.sides[1].code = Code::Scan), Benign);
}

#[test]
fn the_language_or_the_source_can_rule_an_atomic_out() {
    assert_eq!(verdict(Read, |it| it.sides[0].code = Code::Unsafe), Confirmed);
    let both_unsafe = |it: &mut Evidence| (it.sides[0].code, it.sides[1].code) = (Code::Unsafe, Code::Unsafe);
    assert_eq!([Read, Write].map(|other| verdict(other, both_unsafe)), [Suspected, Confirmed]);
    for written in [
        Written::InGo,
        Written::InRust,
        Written::InStandardLibrary,
        Written::AsPlain,
        Written::Assigned,
        Written::Folded,
    ] {
        assert_eq!(verdict(Read, |it| it.sides[0].written = written), Confirmed);
    }
    assert_eq!(verdict(Read, |it| it.sides[1].written = Written::InGo), Suspected);
    assert_eq!(
        verdict(Read, |it| (it.sides[0].written, it.declared) = (Written::AsPlain, Declared::Volatile)),
        Suspected
    );
    assert_eq!(
        verdict(Read, |it| (it.sides[0].written, it.declared) = (Written::InRust, Declared::Unknown)),
        Suspected
    );
}

#[test]
fn a_store_is_redundant_only_if_the_bytes_never_differ() {
    let repeats = Conduct { repeats: 3, ..Conduct::default() };
    assert_eq!(verdict(Read, |it| (it.conduct[0], it.varies) = (repeats, false)), Benign);
    assert_eq!(verdict(Read, |it| it.conduct[0] = repeats), Suspected);
    assert_eq!(verdict(Write, |it| (it.conduct[0], it.varies) = (repeats, false)), Suspected);
}

#[test]
fn nothing_that_synchronises_pages_without_a_lost_update() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..20_000 {
        let evidence = evidence(if rng.bool() { Read } else { Write }, |it| {
            for (side, conduct) in it.sides.iter_mut().zip(&mut it.conduct) {
                side.size = rng.choice([1, 8, 16, 64]).unwrap();
                side.code = rng.choice([Code::Program, Code::Copy, Code::Scan, Code::Unsafe, Code::Runtime]).unwrap();
                side.written =
                    rng.choice([Written::InGo, Written::InRust, Written::AsPlain, Written::Unknown]).unwrap();
                conduct.updates = rng.bool();
            }
            it.declared = Declared::Plain { bit_field: rng.bool(), several: rng.bool() };
            let side = &mut it.sides[rng.usize(..2)];
            match rng.u8(..6) {
                0 => it.declared = Declared::Synchronisation,
                1 => it.synchronises = true,
                2 => side.written = Written::AsAtomic,
                3 => side.access.form = Form::Atomic,
                4 => side.validation = Validation::Possible,
                _ => side.code = Code::Runtime,
            }
        });
        assert_ne!(rule(&evidence).verdict, Confirmed, "{evidence:?}");
    }
}

fn region(link: Link, change: impl FnOnce(&mut Shape, &mut Evidence)) -> Ruling {
    let [is_elsewhere, is_split, is_locked, is_compared, is_tested, is_straight, trusts_pointer] = [false; 7];
    let mut shape = Shape {
        link,
        is_elsewhere,
        is_split,
        is_locked,
        is_sure: true,
        is_compared,
        is_tested,
        is_straight,
        trusts_pointer,
    };
    let mut evidence = evidence(Write, |it| it.sides[0] = side(0x10, Read));
    change(&mut shape, &mut evidence);
    rule(&Evidence { story: Story::Region { shape, last: side(0x30, Write) }, ..evidence })
}

#[test]
fn a_lost_update_pages_however_its_accesses_are_protected() {
    let outline = |ruling: Ruling| (ruling.kind, ruling.verdict, ruling.is_race);
    let lost = (Kind::AtomicityViolation, Confirmed, false);
    assert_eq!(outline(region(Link::Update, |shape, _| shape.is_split = true)), lost);
    let atomic = region(Link::Update, |shape, it| (shape.is_straight, it.declared) = (true, Declared::Synchronisation));
    assert!(outline(atomic) == lost && atomic.fix.contains("fetch_add"));
    assert_eq!(outline(region(Link::Update, |_, _| {})), (Kind::AtomicityViolation, Confirmed, true));
    assert_eq!(outline(region(Link::Update, |shape, _| shape.is_straight = true)), (Kind::DataRace, Confirmed, true));
    assert_eq!(region(Link::Update, |shape, _| (shape.is_split, shape.is_sure) = (true, false)).verdict, Suspected);
}

#[test]
fn any_other_region_pages_only_as_a_race() {
    for link in [Link::Passing, Link::Reread, Link::Companions, Link::ReadBack, Link::Check] {
        assert_eq!(region(link, |_, _| {}).verdict, Suspected, "{link:?}");
        assert_eq!(region(link, |_, it| it.races = true).verdict == Confirmed, link != Link::Companions, "{link:?}");
        let all_signs = |shape: &mut Shape, it: &mut Evidence| {
            (shape.trusts_pointer, shape.is_locked, it.races, it.sides[0].written) = (true, true, true, Written::Moved);
        };
        let split = region(link, |shape, it| (all_signs(shape, it), shape.is_split = true).0);
        let atomic = region(link, |shape, it| (all_signs(shape, it), it.declared = Declared::Synchronisation).0);
        assert!(split.verdict != Confirmed && atomic.verdict != Confirmed, "{link:?}");
    }
}

#[test]
fn an_order_violation_keeps_the_verdict_of_its_race_unless_it_adds_proof() {
    let order =
        |disorder, declared| rule(&evidence(Read, |it| (it.story, it.declared) = (Story::Order(disorder), declared)));
    let proved = Disorder::FlagBeforeData { by_atomic: true };
    assert_eq!(
        [PLAIN, Declared::Unknown, Declared::Synchronisation].map(|it| order(proved, it).verdict),
        [Confirmed, Suspected, Benign]
    );
    let teardown = order(Disorder::UseAfterTeardown, PLAIN);
    assert_eq!((teardown.kind, teardown.verdict, teardown.is_race), (Kind::OrderViolation, Suspected, true));
}

#[test]
fn a_near_miss_never_pages_and_asks_for_a_witness() {
    let ruling =
        rule(&evidence(Write, |it| (it.story, it.sides[0].code, it.conduct[0]) = (Story::NearMiss, Code::Copy, LOSES)));
    assert_eq!((ruling.verdict, ruling.wants_witness), (Suspected, true));
}
