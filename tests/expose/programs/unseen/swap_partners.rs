// Two traders each lock their own purse and then the other's.
use std::sync::Mutex;
use std::{hint, ptr, thread};

fn pay(from: &Mutex<i64>, to: &Mutex<i64>, amount: i64) {
    let (outer, inner, amount) =
        if cfg!(fixed) && ptr::from_ref(from) > ptr::from_ref(to) { (to, from, -amount) } else { (from, to, amount) };
    let mut payer = outer.lock().unwrap();
    let mut payee = inner.lock().unwrap(); // BUG
    *payer -= amount;
    *payee += amount;
}

fn main() {
    let (north, south) = (Mutex::new(50), Mutex::new(50));
    thread::scope(|scope| {
        scope.spawn(|| pay(&north, &south, 5));
        scope.spawn(|| {
            (0..3_000_000).for_each(|step| _ = hint::black_box(step));
            pay(&south, &north, 7);
        });
    });
    assert_eq!(*north.lock().unwrap() + *south.lock().unwrap(), 100);
}
