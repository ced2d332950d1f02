// A seat is looked at under the lock, and taken under the lock again.
use std::sync::{Arc, Mutex};
use std::{hint, thread};

fn book(seat: &Mutex<Option<u32>>, passenger: u32) -> bool {
    if seat.lock().unwrap().is_some() {
        return false;
    }
    let mut seat = seat.lock().unwrap(); // BUG
    if cfg!(fixed) && seat.is_some() {
        return false;
    }
    *seat = Some(passenger);
    true
}

fn main() {
    let seat = Arc::new(Mutex::new(None));
    let try_to_book = |passenger: u32| {
        let seat = seat.clone();
        thread::spawn(move || {
            (0..passenger * 2_000_000).for_each(|step| _ = hint::black_box(step));
            book(&seat, passenger)
        })
    };
    let passengers = [try_to_book(0), try_to_book(1)];
    assert_eq!(passengers.into_iter().map(|it| u32::from(it.join().unwrap())).sum::<u32>(), 1);
}
