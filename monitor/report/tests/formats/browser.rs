//! The page in Chromium. `CHROMIUM` names the program if it is not `chromium`.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use maud::{Html, html};
use racewatch_model::Sample;
use racewatch_report::html::{Page, render};
use serde_json::{Value, json};

use crate::{everything, prefixed, run};

const MARKUP: &str = r#""'></title></style></svg><img src=x onerror=y><script>z</script>&lt;"#;
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --dump-dom";

/// Shows each page in a frame with the given style, and returns what inspect.js saw.
fn inspect(frames: [(&str, String); 3]) -> Option<[Value; 3]> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("frames.html");
    let frames = html! {
        meta charset="utf-8";
        script { (Html::from_already_escaped_const(include_str!("inspect.js"))) }
        @for (style, page) in frames { iframe style=(style) srcdoc=(page) {} }
    };
    std::fs::write(&file, frames.into_string()).unwrap();

    let mut chromium = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    chromium.args(FLAGS.split(' ')).arg(format!("--user-data-dir={}/profile", folder.path().display()));
    // Chromium does not start as root with its sandbox on.
    chromium.args((file.metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    let output = run(chromium.arg(&file))?;
    let dom = String::from_utf8_lossy(&output.stdout);
    let result = dom.rsplit("RESULT").nth(1).unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    Some(serde_json::from_str(&percent_encoding::percent_decode_str(result).decode_utf8_lossy()).unwrap())
}

#[test]
fn the_page_is_laid_out_as_designed_and_markup_stays_text() {
    let history = [0, 60].map(|time| Sample { time, cost_percent: 0.5, budget_percent: 1.0, ..Sample::default() });
    let page = |title, report| render(&Page { title, report: &report, history: &history });
    let frames = [
        ("width: 1100px; color-scheme: light", page("shop", everything())),
        ("width: 340px; color-scheme: dark", page("shop", everything())),
        ("width: 340px", page(MARKUP, prefixed(&everything(), MARKUP))),
    ];
    let Some([wide, narrow, marked]) = inspect(frames) else { return };

    for page in [&wide, &narrow, &marked] {
        assert_eq!(json!([page["overflows"], page["foreign"], page["brokenLinks"]]), json!([false, 0, 0]), "{page}");
    }
    assert_eq!([&wide["background"], &narrow["background"]], ["rgb(246, 245, 242)", "rgb(17, 19, 24)"]);
    assert_eq!(wide["folded"], json!(["0b11"]));
    assert_eq!(
        wide["steps"],
        json!([
            [false, "return account->balance;"],
            [true, "account->balance += sum;"],
            [false, "account->balance = value;"]
        ])
    );
    assert_eq!(narrow["steps"][1][0], false);
    assert_eq!(
        wide["arrows"],
        json!([
            "thread 11 waits for pages",
            "pages held by thread 13",
            "thread 13 waits for thread 12",
            "thread 12 waits for index_lock",
            "index_lock held by thread 11",
        ])
    );
    assert_eq!(marked["title"], MARKUP);
    assert_eq!(
        marked["samples"],
        json!([format!("thread 4711 \"{MARKUP}till\""), format!("{MARKUP}take"), format!("{MARKUP}src/stock.c:88")])
    );
}
