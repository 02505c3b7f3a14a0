//! `loadtest lesson`. Playing all eleven takes minutes, so `make check-lessons` does that.

use serde::Deserialize;

use crate::support::loadtest;

#[derive(Deserialize)]
struct Lesson {
    title: String,
    page: String,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    command: String,
}

fn lessons() -> [Lesson; 11] {
    serde_json::from_str(&loadtest("lesson --json").exits(0).stdout).unwrap()
}

fn read(beside_the_pages: &str) -> String {
    let pages = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/lessons");
    std::fs::read_to_string(format!("{pages}/{beside_the_pages}")).unwrap()
}

#[test]
fn every_lesson_is_listed_and_its_page_has_the_commands_that_it_plays() {
    let listed = loadtest("lesson").exits(0).stdout;
    for lesson in lessons() {
        assert!(listed.contains(&lesson.title));
        let page = read(&lesson.page);
        for step in lesson.steps {
            assert!(page.contains(&format!("loadtest {}\n", step.command)), "{}", step.command);
        }
    }
    loadtest("lesson 12").exits(2).complains("1..=11");
}

#[test]
fn the_code_that_a_page_quotes_is_the_real_code() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for lesson in lessons() {
        let page = read(&lesson.page);
        let parts: Vec<_> = page.split("):\n\n```").collect();
        assert!(parts.len() > 1, "{} quotes no code", lesson.page);
        for pair in parts.windows(2) {
            let (_, file) = pair[0].rsplit_once("](").unwrap();
            let quoted = pair[1].split_once('\n').unwrap().1.split_once("```").unwrap().0;
            assert!(
                words(&read(file)).contains(&words(quoted)),
                "{} no longer matches {file}",
                lesson.page
            );
        }
    }
}

#[test]
fn a_lesson_shows_the_failure_and_the_fix_and_never_prompts_without_a_terminal() {
    let ran = loadtest("lesson 5 --step --json").exits(0);
    let played: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!([&played["runs"][0]["verdict"], &played["runs"][1]["verdict"]], ["fail", "pass"]);
    assert!(ran.stderr.contains("is frozen") && ran.stderr.contains("refused for its old token"));
    assert!(!ran.stderr.contains("Your prediction") && !ran.stderr.contains("Enter"));
}
