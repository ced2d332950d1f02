//! Tells from a stack whose code made an access: the program's, or a library's on its behalf.

use racewatch_code::calls::{self, Call};
use racewatch_engine::triage::Code;
use racewatch_lookahead::{Module, access};
use racewatch_model::{Access, Addr, FileAddr, Form, Operand, Reg, Registers};

/// The C library's functions that POSIX does not require to be safe for threads, as they keep their result or their
/// position in a static buffer.
const STATIC_STATE: [&str; 24] = [
    "asctime",
    "basename",
    "crypt",
    "ctime",
    "dirname",
    "drand48",
    "ecvt",
    "fcvt",
    "getgrgid",
    "getgrnam",
    "gethostbyaddr",
    "gethostbyname",
    "getlogin",
    "getpwnam",
    "getpwuid",
    "getservbyname",
    "gmtime",
    "hsearch",
    "localtime",
    "lrand48",
    "mrand48",
    "ptsname",
    "strtok",
    "ttyname",
];
const GO_COPIES: [&str; 7] =
    ["memmove", "typedmemmove", "memclr", "duffcopy", "duffzero", "slicecopy", "typedslicecopy"];
const GO_MAPS: [&str; 4] = ["mapassign", "mapaccess", "mapdelete", "mapiter"];
const STANDARD_LIBRARIES: [&str; 3] = ["libstdc++.", "libc++.", "libstd-"];

/// This near the end of a page, string functions round their pointers down, and so read ahead of the string too.
const LONGEST_STRIDE: u64 = 256;

pub struct Role {
    pub code: Code,
    /// The library function that the program called.
    pub via: Option<String>,
    /// The innermost frame that is neither the runtime's nor the standard library's.
    pub program_frame: usize,
}

/// Whether a string function's load begins at `byte`, where one of its arguments points. That byte it really needs.
pub fn scans_from(access: &Access, registers: &Registers, byte: Addr) -> bool {
    let is_at = |reg| access.operand == Operand::at(Some(reg), 0, access.operand.length) && registers[reg] == byte.0;
    (is_at(Reg::RDI) || is_at(Reg::RSI)) && byte.0 % 4096 < 4096 - LONGEST_STRIDE
}

/// `stack` starts with the accessing instruction.
pub fn role(access: &Access, stack: &[(&Module, FileAddr)]) -> Role {
    let is_standard = |module: &Module| {
        module.image.soname().is_some_and(|name| STANDARD_LIBRARIES.iter().any(|it| name.starts_with(it)))
    };
    let program_frame =
        stack.iter().position(|&(module, at)| !module.runs_runtime_at(at) && !is_standard(module)).unwrap_or(0);
    let symbol = |frame: usize| Some(stack[frame].0.image.symbol_at(stack[frame].1)?.name);
    let (module, at) = stack[0];
    let runtime_frames = stack.iter().take_while(|&&(module, at)| module.runs_runtime_at(at)).count();

    let (code, via) = if runtime_frames == 0 {
        match access::callee_at(module, at).filter(|_| access.form == Form::Bulk) {
            Some(callee) => (Code::Copy, Some(callee)),
            // In a static binary the C library's code is among the program's.
            None => (symbol(0).and_then(|name| library(name, access)).unwrap_or(Code::Program), None),
        }
    } else if module.image.is_go_code(at) {
        let is_among = |frame, names: &[&str]| {
            symbol(frame)
                .and_then(|name| name.strip_prefix("runtime."))
                .is_some_and(|name| names.iter().any(|it| name.starts_with(it)))
        };
        let is_all = |names| runtime_frames < stack.len() && (0..runtime_frames).all(|frame| is_among(frame, names));
        (
            if is_all(&GO_COPIES) {
                Code::Copy
            } else if is_all(&GO_MAPS) {
                Code::Unsafe
            } else {
                Code::Runtime
            },
            None,
        )
    } else {
        // A stripped C library does not name its inner functions, but the program's call instruction does.
        let called =
            stack.get(runtime_frames).and_then(|&(module, at)| module.image.branch_name(&module.image.call_at(at)?));
        let called = called.or_else(|| symbol(runtime_frames - 1));
        (called.and_then(|name| library(name, access)).unwrap_or(Code::Runtime), called)
    };
    Role { code, via: via.map(str::to_owned), program_frame }
}

fn library(name: &str, access: &Access) -> Option<Code> {
    Some(match calls::classify(name) {
        Some(Call::Copy { writes: Some(_), .. }) if access.writes() => Code::Copy,
        Some(Call::Copy { reads: Some(span), .. }) if span.length.is_some() => Code::Copy,
        Some(Call::Copy { .. }) if !access.writes() => Code::Scan,
        Some(_) => Code::Runtime,
        None if STATIC_STATE.contains(&name) => Code::Unsafe,
        None => return None,
    })
}
