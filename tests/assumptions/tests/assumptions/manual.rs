//! The generated list of assumptions, and the guide.

use std::{env, fs};

use tokio::process::Command;

use crate::{PROGRAM, Result, Run, World};

const PAGE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../docs/reference/assumptions.md"
);
const GUIDE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../docs/guides/conformance.md"
);
const ALIASES: &str = include_str!("../../../../.cargo/config.toml");

#[test]
fn the_page_of_assumptions_is_current() -> Result {
    let page = volwarden_conformance::page();
    if env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(PAGE, &page)?;
    }
    assert!(
        fs::read_to_string(PAGE)? == page,
        "run `UPDATE_GENERATED=1 cargo test --test assumptions page`"
    );
    Ok(())
}

/// Those that the guide's table lists.
pub fn privileges() -> Result<Vec<String>> {
    let guide = fs::read_to_string(GUIDE)?;
    let (_, section) = guide.split_once("## Privileges").unwrap();
    let rows = section.lines().filter(|line| line.starts_with('|'));
    let names = rows.flat_map(|row| row.split('`').skip(1).step_by(2));
    Ok(names.map(str::to_owned).collect())
}

/// A `text` block holds lines that the commands before it must print, whatever the spacing.
#[tokio::test]
async fn the_guides_commands_work_with_the_guides_privileges() -> Result {
    assert!(ALIASES.contains(r#"conformance = "run --bin volwarden-conformance --""#));
    let world = World::start().await?;
    let privileges = privileges()?;
    let privileges: Vec<_> = privileges.iter().map(String::as_str).collect();
    world.vcenter.limit_privileges(Some(&privileges)).await?;

    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for block in fs::read_to_string(GUIDE)?.split("```sh\n").skip(1) {
        let (commands, rest) = block.split_once("```").unwrap();
        let script = format!("cargo() {{ shift; echo yes | \"$PROGRAM\" \"$@\"; }}\n{commands}");
        let mut shell = Command::new("bash");
        shell.args(["-e", "-c", &script]).env("PROGRAM", PROGRAM);
        let run = Run::of(shell.current_dir(&world.folder)).await?;
        run.assert_ends(0, "");
        let printed = words(&(run.stdout + &run.stderr));
        let shown = rest.split_once("```text\n").unwrap_or_default().1;
        let shown = shown.split("```").next().unwrap_or_default();
        for piece in shown.lines().flat_map(|line| line.split("...")) {
            assert!(
                printed.contains(&words(piece)),
                "{piece:?} is not in {printed}"
            );
        }
    }
    let report = fs::read_to_string(world.folder.path().join("report.json"))?;
    assert!(report.contains("\"move-policy\"") && !report.contains("it needs --"));
    world.assert_untouched("the guide").await
}
