//! Compiles the lock that runs inside a target to bare machine code.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

const SOURCE: &str = "runtime/lock.c";
const FLAGS: &str = "-c -O2 -std=gnu11 -Wall -Werror -fPIC -ffreestanding -mgeneral-regs-only -mno-red-zone -mprfchw \
                     -fno-jump-tables -fno-stack-protector -fcf-protection=none -fno-asynchronous-unwind-tables \
                     -fno-optimize-sibling-calls";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let object = out.join("lock.o");
    let status = Command::new("clang").args(FLAGS.split_whitespace()).arg(SOURCE).arg("-o").arg(&object).status();
    assert!(status.expect("clang is needed; run `make build-deps`").success(), "{SOURCE} does not compile");

    let bytes = fs::read(object).expect("clang wrote the object file");
    let file = ElfFile64::<LittleEndian>::parse(&*bytes).expect("clang writes ELF");
    let text = file.section_by_name(".text").expect("there is code");
    assert!(text.relocations().next().is_none(), "the lock must refer to nothing outside its own code");
    fs::write(out.join("lock.bin"), text.data().expect("the code is in the file")).expect("OUT_DIR is writable");
    for name in ["enter", "leave"] {
        let offset = file.symbol_by_name(name).expect("the function exists").address();
        fs::write(out.join(name), offset.to_string()).expect("OUT_DIR is writable");
    }
}
