// flags: -C opt-level=0
// A cache is asked whether it has a key, and then for the value; an eviction can come between. A debug build.
use std::collections::HashMap;
use std::sync::{Arc, RwLock};
use std::thread;
use std::time::Duration;

type Cache = RwLock<HashMap<&'static str, u32>>;

fn lookup(cache: &Cache, key: &str) -> u32 {
    if !cache.read().unwrap().contains_key(key) {
        return 0;
    }
    let value = cache.read().unwrap().get(key).copied(); // BUG
    if cfg!(fixed) { value.unwrap_or(0) } else { value.unwrap() }
}

fn main() {
    let cache = Arc::new(RwLock::new(HashMap::from([("rate", 7)])));
    let evictor = thread::spawn({
        let cache = cache.clone();
        move || {
            thread::sleep(Duration::from_millis(3));
            cache.write().unwrap().clear();
        }
    });
    assert!(matches!(lookup(&cache, "rate"), 0 | 7));
    evictor.join().unwrap();
}
