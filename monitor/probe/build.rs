//! Compiles the BPF object and generates its skeleton.

use std::env;
use std::path::Path;

use libbpf_cargo::SkeletonBuilder;

fn main() {
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    println!("cargo::rerun-if-changed=../../ebpf");
    SkeletonBuilder::new()
        .source("../../ebpf/racewatch.bpf.c")
        .clang_args(["-mcpu=v3", "-Wall", "-Werror", "-idirafter", "/usr/include/x86_64-linux-gnu"])
        .build_and_generate(Path::new(&out).join("skeleton.rs"))
        .expect("the BPF programs need clang: run `make deps`");
}
