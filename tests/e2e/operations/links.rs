//! What can be checked of the manual without a cluster.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use libtest_mimic::Trial;
use volwarden_sandbox::{Result, ensure, ensure_eq};

use super::manual;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

pub fn tests() -> Vec<Trial> {
    let trial = |name: &str, test: fn() -> Result| {
        Trial::test(format!("manual::{name}"), move || Ok(test()?))
    };
    vec![
        trial("every_link_and_anchor_resolves", links_resolve),
        trial("the_chart_names_only_pages_that_exist", chart_is_right),
        trial("the_index_lists_every_page", index_is_whole),
        trial("every_guide_has_a_test", guides_are_tested),
    ]
}

fn links_resolve() -> Result {
    let root = Path::new(ROOT);
    let mut pages = files(&root.join("docs"))?;
    pages.extend(["README.md", "tests/vcenter/README.md"].map(|page| root.join(page)));
    let mut broken = Vec::new();
    for page in pages {
        let text = fs::read_to_string(&page)?;
        let unresolved = links(&text).filter(|link| !resolves(&page, link));
        broken.extend(unresolved.map(|link| format!("{}: {link}", page.display())));
    }
    ensure!(broken.is_empty(), "these lead nowhere: {broken:#?}");
    Ok(())
}

fn chart_is_right() -> Result {
    let root = Path::new(ROOT);
    for file in files(&root.join("charts"))? {
        let text = fs::read_to_string(&file)?;
        for word in text.split_whitespace().filter(|it| it.starts_with("docs/")) {
            let page = word.trim_end_matches(|c: char| c.is_ascii_punctuation());
            ensure!(root.join(page).exists(), "{} names {page}", file.display());
        }
    }
    Ok(())
}

fn index_is_whole() -> Result {
    let docs = Path::new(ROOT).join("docs");
    let index = docs.join("README.md");
    let text = fs::read_to_string(&index)?;
    let listed: BTreeSet<_> = links(&text).map(|link| docs.join(link)).collect();
    let mut unlisted = files(&docs)?;
    unlisted.retain(|page| *page != index && !listed.contains(page));
    ensure!(unlisted.is_empty(), "the index lacks {unlisted:?}");
    Ok(())
}

fn guides_are_tested() -> Result {
    let folder = Path::new(manual::FOLDER);
    let tested = BTreeSet::from(manual::PAGES.map(|page| folder.join(page)));
    ensure_eq!(files(folder)?.into_iter().collect::<BTreeSet<_>>(), tested);
    Ok(())
}

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(files(&path)?);
        } else {
            found.push(path);
        }
    }
    Ok(found)
}

/// The lines outside code blocks.
fn prose(text: &str) -> impl Iterator<Item = &str> {
    text.split("```").step_by(2).flat_map(str::lines)
}

/// The targets of the links that stay in the repository.
fn links(text: &str) -> impl Iterator<Item = &str> {
    prose(text)
        .flat_map(|line| line.split("](").skip(1))
        .filter_map(|rest| rest.split(')').next())
        .filter(|link| !link.contains("://"))
}

fn resolves(page: &Path, link: &str) -> bool {
    let (path, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = match path {
        "" => page.to_owned(),
        path => page.with_file_name(path),
    };
    if wanted.is_empty() {
        return target.exists();
    }
    fs::read_to_string(target).is_ok_and(|text| {
        let mut headings = prose(&text).filter(|line| line.starts_with('#'));
        headings.any(|heading| anchor(heading) == wanted)
    })
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches(['#', ' ']).to_lowercase();
    let kept = |c: &char| c.is_alphanumeric() || matches!(c, '-' | '_');
    title.replace(' ', "-").chars().filter(kept).collect()
}
