//! `loadtest lesson`. Playing all eleven takes minutes, so `make check-lessons` does that.

use baton_loadtest::lesson::LESSONS;

use crate::support::loadtest;

#[test]
fn every_lesson_is_listed_and_its_page_has_the_commands_that_it_plays() {
    let listed = loadtest("lesson").exits(0).stdout;
    for lesson in &LESSONS {
        assert!(listed.contains(lesson.title));
        let path = format!("{}/../docs/lessons/{}", env!("CARGO_MANIFEST_DIR"), lesson.page);
        let page = std::fs::read_to_string(&path).unwrap();
        for step in lesson.steps {
            assert!(
                page.contains(&format!("loadtest {}\n", step.command)),
                "{path}: {}",
                step.command
            );
        }
    }
    loadtest("lesson 12").exits(2).complains("1..=11");
}

#[test]
fn a_lesson_shows_the_failure_and_the_fix_and_never_prompts_without_a_terminal() {
    let ran = loadtest("lesson 5 --step --json").exits(0);
    let played: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!([&played["runs"][0]["verdict"], &played["runs"][1]["verdict"]], ["fail", "pass"]);
    assert!(ran.stderr.contains("is frozen") && ran.stderr.contains("refused for its old token"));
    assert!(!ran.stderr.contains("Your prediction") && !ran.stderr.contains("Enter"));
}
