//! What the class sees of a lesson, and the pauses for it to think.

use std::io::IsTerminal;
use std::path::Path;

use console::style;

use super::{Lesson, Played, Step, work, work_rate};
use crate::report::terminal;
use crate::run::{History, Workload};
use crate::summary::Summary;
use crate::verdict::{Counterexample, Status};
use crate::{Error, Result, locks, text};

/// Narrow enough for a projector.
const WIDTH: usize = 80;

pub(super) struct Class {
    show: fn(&str),
    can_ask: bool,
    steps: bool,
}

pub(super) fn contents(lessons: &[Lesson]) -> String {
    let rows = lessons
        .iter()
        .zip(1..)
        .map(|(lesson, number)| vec![format!("{number:>2}"), lesson.title.into()]);
    format!(
        "{}\n\nPlay one with: loadtest lesson N [--step]",
        terminal::table(&[], rows.collect(), usize::MAX)
    )
}

impl Class {
    pub fn new(show: fn(&str), steps: bool) -> Self {
        Self {
            show,
            can_ask: std::io::stdin().is_terminal() && std::io::stderr().is_terminal(),
            steps,
        }
    }

    /// Returns the class's prediction, if it made one.
    pub async fn open(&self, number: u8, lesson: &Lesson) -> Result<Option<String>> {
        let heading = style(format!("Lesson {number}: {}", lesson.title)).bold();
        (self.show)(&format!("{heading}\n\n{}", textwrap::fill(lesson.question, WIDTH)));
        self.ask("Your prediction: ").await
    }

    pub async fn introduce(&self, number: usize, step: &Step) -> Result<()> {
        let heading = style(format!("Step {number}: {}", step.name)).bold();
        let command = style(format!("$ loadtest {}", step.command)).cyan();
        (self.show)(&format!("\n{heading}\n{}\n{command}", textwrap::fill(step.says, WIDTH)));
        self.pause("Enter runs it").await
    }

    pub fn review(&self, step: &Step, run: &Summary, showed: bool) -> Result<()> {
        (self.show)("");
        (self.show)(&match story(run)? {
            Some(story) => terminal::counterexample(&story),
            None => terminal::tallies(&run.outcomes),
        });
        let finding = match showed {
            true => style(format!("Seen: {}.", step.shows)).bold(),
            false => style(format!("Expected, but not seen: {}.", step.shows)).red(),
        };
        (self.show)(&format!(
            "\n  {finding}\n  {} {}",
            terminal::verdict(run.verdict),
            run.reason()
        ));
        Ok(())
    }

    pub async fn close(
        &self,
        lesson: &Lesson,
        played: &Played,
        prediction: Option<&str>,
        home: &Path,
    ) -> Result<()> {
        self.pause("Enter sets the runs side by side").await?;
        (self.show)(&format!(
            "\n{}\n{}\n",
            style("Side by side").bold(),
            comparison(lesson, &played.runs)
        ));
        if let Some(prediction) = prediction {
            (self.show)(&format!("You predicted: {prediction}"));
        }
        (self.show)(&match played.missed.is_empty() {
            true => textwrap::fill(lesson.moral, WIDTH),
            false => {
                format!("The lesson did not play out. Not seen: {}.", played.missed.join("; "))
            }
        });
        (self.show)(&format!("\nPage: docs/lessons/{}\nReports: {}", lesson.page, home.display()));
        Ok(())
    }

    async fn pause(&self, until: &str) -> Result<()> {
        if self.steps {
            self.ask(&format!("[{until}] ")).await?;
        }
        Ok(())
    }

    async fn ask(&self, prompt: &str) -> Result<Option<String>> {
        if !self.can_ask {
            return Ok(None);
        }
        eprint!("{}", style(prompt).dim());
        let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose());
        Ok(line.await.map_err(Error::setup)??.filter(|line| !line.trim().is_empty()))
    }
}

/// Who did what: in the mishap if one was staged, or else in the first violation.
fn story(run: &Summary) -> Result<Option<Counterexample>> {
    if run.workload == Workload::Locks {
        let staged = locks::mishap_story(&History::open(&run.folder)?)?;
        if !staged.steps.is_empty() {
            return Ok(Some(staged));
        }
    }
    Ok(run.checks_that(Status::Violated).find_map(|check| check.counterexamples.first().cloned()))
}

fn comparison(lesson: &Lesson, runs: &[Summary]) -> String {
    let (done, latency) = runs
        .first()
        .map_or(("", ""), |run| (work(run).map_or("done", |work| &work.name), &run.latency_name));
    let titles = [
        "".into(),
        "verdict".into(),
        "answers/s".into(),
        format!("{done}/s"),
        format!("median {latency}"),
        "p99".into(),
    ];
    let header: Vec<&str> =
        titles.iter().map(String::as_str).chain(lesson.facts.iter().copied()).collect();
    let rows = lesson.steps.iter().zip(runs).map(|(step, run)| {
        let span = |pick: fn(&crate::summary::Latency) -> u64| {
            work(run).map_or("-".into(), |work| text::span(pick(&work.latency)))
        };
        let figures = [
            step.name.into(),
            run.verdict.to_string(),
            text::number(run.total.per_second),
            text::number(work_rate(run)),
            span(|latency| latency.p50_us),
            span(|latency| latency.p99_us),
        ];
        let facts = lesson.facts.iter().map(|fact| run.fact(fact).unwrap_or("0").to_owned());
        figures.into_iter().chain(facts).collect()
    });
    terminal::table(&header, rows.collect(), 2)
}
