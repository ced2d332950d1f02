//! The data races in a ThreadSanitizer log: gcc's, clang's, or that of Go's race detector.
//!
//! A log is usually a whole test run's output, so lines that are not understood are passed over.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "no data race in the log; give the stderr of a program built with `-fsanitize=thread` or `go build -race` \
         that printed `WARNING: ThreadSanitizer: data race` or `WARNING: DATA RACE`"
    )]
    NoRace,
    #[error(
        "the log's data races name no function, file or global; build with `-g`, do not strip, \
         and for clang put llvm-symbolizer on the PATH"
    )]
    NoNames,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Race {
    /// One for each access, innermost first, without the sanitizer's own frames and those that have no name.
    /// A stack that the sanitizer failed to restore is empty.
    pub stacks: Vec<Vec<Frame>>,
    pub global: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// As printed: clang gives the parameters, gcc mostly does not.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// Every race that names something, in the log's order.
pub fn parse(log: &str) -> Result<Vec<Race>, Error> {
    // Line by line, so that a broken escape sequence cannot swallow the rest of the log.
    let lines: Vec<String> = crate::lines(log).map(|line| anstream::adapter::strip_str(line).to_string()).collect();
    let mut races: Vec<Race> = lines
        .chunk_by(|_, next| !starts_warning(next))
        .filter(|warning| warning.first().is_some_and(|headline| starts_race(headline)))
        .map(race)
        .collect();
    if races.is_empty() {
        return Err(Error::NoRace);
    }
    races.retain(|race| race.global.is_some() || race.stacks.iter().any(|stack| !stack.is_empty()));
    if races.is_empty() { Err(Error::NoNames) } else { Ok(races) }
}

fn starts_race(line: &str) -> bool {
    line.contains("WARNING: ThreadSanitizer: data race") || line.contains("WARNING: DATA RACE")
}

fn starts_warning(line: &str) -> bool {
    starts_race(line) || line.contains("WARNING: ThreadSanitizer: ")
}

fn race(lines: &[String]) -> Race {
    let mut race = Race::default();
    let mut in_access = false;
    let mut previous = "";
    for line in lines.iter().map(|line| line.trim()).take_while(|line| !line.ends_with("==================")) {
        if starts_access(line) {
            race.stacks.push(Vec::new());
            in_access = true;
        } else if let Some((_, rest)) = line.split_once("Location is global '") {
            let name = rest.rsplit_once('\'').map(|(name, _)| name);
            race.global = name.and_then(known).map(str::to_owned);
        } else if starts_other_stack(line) {
            in_access = false;
        } else if let Some(stack) = race.stacks.last_mut().filter(|_| in_access) {
            stack.extend(native_frame(line).or_else(|| go_frame(previous, line)));
        }
        if line.ends_with("()") {
            previous = line;
        }
    }
    race
}

/// `Previous atomic write of size 8 at 0x… by thread T1:`, or Go's `Read at 0x… by goroutine 7:`.
fn starts_access(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    line.contains(" by ")
        && ["read of size ", "write of size ", "read at 0x", "write at 0x"].iter().any(|words| line.contains(words))
}

/// Where a thread, mutex, heap block or descriptor came from.
fn starts_other_stack(line: &str) -> bool {
    ["Location is ", " created at:", " created by ", "As if synchronized via sleep"]
        .iter()
        .any(|words| line.contains(words))
}

/// `#0 add(int, char) /src/shop.cpp:6:51 (shop+0xd45b8) (BuildId: 98aa)`
fn native_frame(line: &str) -> Option<Frame> {
    let (number, rest) = line.split_once('#')?.1.split_once(' ')?;
    number.parse::<u32>().ok()?;
    let (rest, module) = rest.rsplit_once("+0x")?.0.rsplit_once(" (")?;
    // Both the function and the path may hold spaces. An absolute path shows where it starts.
    let absolute = rest.rfind(" /").filter(|&space| !rest[space..].contains('>'));
    let (function, place) = rest.split_at(absolute.or_else(|| rest.rfind(' '))?);
    let sanitizer = module.starts_with("libtsan.")
        || module.starts_with("libclang_rt.")
        || function.starts_with("__tsan")
        || ["/libsanitizer/", "compiler-rt/lib/"].iter().any(|folder| place.contains(folder));
    if sanitizer { None } else { frame(function, place.trim_start()) }
}

/// `main.(*Cart).add()` on one line and `/src/cart.go:5 +0x32` on the next.
fn go_frame(function: &str, line: &str) -> Option<Frame> {
    let function = function.strip_suffix("()")?.rsplit(' ').next()?;
    let place = line.rsplit_once(" +0x")?.0;
    // A CI system may have put a time stamp before the indentation.
    frame(function, place.rsplit("  ").next()?)
}

/// `place` is `file`, `file:line` or `file:line:column`.
fn frame(function: &str, place: &str) -> Option<Frame> {
    let (mut file, mut line) = (place, None);
    while let Some((rest, Ok(number))) = file.rsplit_once(':').map(|(rest, digits)| (rest, digits.parse())) {
        (file, line) = (rest, Some(number));
    }
    let (function, file) = (known(function), known(file));
    (function.is_some() || file.is_some()).then(|| Frame {
        function: function.map(str::to_owned),
        file: file.map(str::to_owned),
        line: line.filter(|&line| line > 0),
    })
}

fn known(name: &str) -> Option<&str> {
    Some(name).filter(|name| !matches!(*name, "" | "<null>" | "??"))
}
