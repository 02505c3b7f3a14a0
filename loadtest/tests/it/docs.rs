//! The manual names only files and headings that exist.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const SOURCE_FOLDERS: [&str; 11] = [
    "common/",
    "deploy/",
    "docs/",
    "loadtest/",
    "lock/",
    "lockctl/",
    "scheduler/",
    "scripts/",
    "seckill/",
    "testbed/",
    "workshop/",
];

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !heading.is_empty() && !has_heading(&target, heading) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_source_path_exists() {
    let (mut named, mut missing) = (0, Vec::new());
    for (page, text) in pages() {
        let is_path = |code: &&str| SOURCE_FOLDERS.iter().any(|folder| code.starts_with(folder));
        let first_words =
            text.split('`').skip(1).step_by(2).filter_map(|code| code.split(' ').next());
        for path in first_words.filter(is_path) {
            named += 1;
            if !Path::new(ROOT).join(path).exists() {
                missing.push(format!("{}: {path}", page.display()));
            }
        }
    }
    assert!(named > 0);
    assert_eq!(missing, [""; 0]);
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    [".", "docs", "docs/lessons", "workshop"]
        .into_iter()
        .flat_map(|folder| fs::read_dir(Path::new(ROOT).join(folder)).unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let text = fs::read_to_string(page).unwrap();
    text.lines().filter(|line| line.starts_with('#')).any(|line| {
        let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "") == anchor
    })
}
