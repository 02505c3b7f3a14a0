//! Both scenarios from end to end, then the textbook designs caught by the same checkers.
//!
//! Each scene is an ordinary run with a folder of its own. The demo passes only if every scene
//! shows what it claims: a broken design that slips through fails it, as a fault in ours would.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use askama::Template;
use baton_common::cli::parse_duration;
use console::style;
use serde::Serialize;

use crate::report::{self, terminal};
use crate::run::{self, FORMAT, Options, require, require_fits};
use crate::sale::{self, Strategy};
use crate::summary::Summary;
use crate::verdict::{Status, Verdict};
use crate::{Result, jobs, text};

const UNITS: u64 = 100;

/// The flags of `loadtest demo`.
#[derive(clap::Args, Clone, Debug)]
pub struct Config {
    /// How many buyers race for the 100 units
    #[arg(long, default_value_t = 100_000, value_name = "N")]
    pub buyers: u32,
    /// How long each design sells from ample stock
    #[arg(long, default_value = "2s", value_parser = parse_duration, value_name = "DUR")]
    pub duration: Duration,
    /// The folder for every scene's run [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

/// What the demo showed.
#[derive(Serialize, Template)]
#[template(path = "demo.html")]
pub struct Demo {
    /// The version of this document's layout.
    pub format: u32,
    /// A pass only if every scene showed what it claims.
    pub verdict: Verdict,
    /// The folder that holds the scenes' folders.
    pub folder: PathBuf,
    /// The scenes, in order.
    pub scenes: Vec<Scene>,
    /// The scenes that the page shows as bars: their label, and their place in `scenes`.
    #[serde(skip)]
    racers: Vec<(String, usize)>,
}

/// One run of the demo.
#[derive(Serialize)]
pub struct Scene {
    /// The name of its folder.
    pub name: String,
    /// What it sets out to show.
    pub claim: String,
    /// Whether it did.
    pub shown: bool,
    /// The run's own summary.
    pub summary: Summary,
}

/// Plays every scene, and gives the text of each to `show` as soon as it is known.
pub async fn run(config: &Config, show: fn(&str)) -> Result<Demo> {
    require(u64::from(config.buyers) > UNITS, "--buyers must be above the 100 units")?;
    require_fits("--duration", config.duration)?;
    let since = Instant::now();
    let folder = run::folder(config.out.as_deref(), "demo");
    let mut demo = Demo {
        format: FORMAT,
        verdict: Verdict::Fail,
        folder,
        scenes: Vec::new(),
        racers: Vec::new(),
    };
    demo.sell_out(config.buyers, show).await?;
    demo.race(config.duration, show).await?;
    demo.lose_a_node(show).await?;
    demo.break_the_textbook(show).await?;

    if demo.scenes.iter().all(|scene| scene.shown) {
        demo.verdict = Verdict::Pass;
    }
    report::write_pair(&demo.folder, &demo, &demo)?;
    show(&format!(
        "\n{} {}, in {} s\nReport: {}",
        terminal::verdict(demo.verdict),
        demo.reason(),
        since.elapsed().as_secs(),
        demo.folder.join("report.html").display()
    ));
    Ok(demo)
}

impl Demo {
    async fn sell_out(&mut self, buyers: u32, show: fn(&str)) -> Result<()> {
        let crowd = text::plural(buyers.into(), "buyer");
        show(&heading(format!("1. Flash sale: {UNITS} units, {crowd}, 3 nodes on Redis")));
        let options = self.options("sell-out");
        let config =
            sale::Config { stock: UNITS, buyers: Some(buyers), options, ..Default::default() };
        let summary = sale::run(&config).await?;
        show(&format!("{}\n\n{}", terminal::facts(&summary), terminal::tallies(&summary.phases)));
        show(&format!("\n{}\n", terminal::histograms("latency", &Vec::from_iter(&summary.phases))));
        let shown = summary.verdict == Verdict::Pass && summary.count("sold") == UNITS;
        let claim = format!("{crowd} race, and exactly {UNITS} units are sold");
        show(&self.add(Scene { name: "sell-out".to_owned(), claim, shown, summary }));
        Ok(())
    }

    async fn race(&mut self, duration: Duration, show: fn(&str)) -> Result<()> {
        show(&heading("\n2. The same with ample stock: who sells, and who only answers"));
        let entrants = [
            (Strategy::Textbook, "tries the lock once"),
            (Strategy::Script, "one Lua call, no lock"),
            (Strategy::Batched, "ours: a batch per hold"),
        ];
        let (mut rows, mut failures) = (Vec::new(), Vec::new());
        for connections in [100, 1_000] {
            let mut textbook = None;
            for (strategy, how) in entrants {
                let design = text::flag_value(&strategy);
                let name = format!("{design}-{connections}");
                let options = Options { duration: Some(duration), ..self.options(&name) };
                let config = sale::Config { strategy, connections, options, ..Default::default() };
                let summary = sale::run(&config).await?;

                let ratio = summary.rate("sold") / *textbook.get_or_insert(summary.rate("sold"));
                let [sales, busy, ratio] = [summary.rate("sold"), summary.rate("busy"), ratio]
                    .map(|figure| text::number(figure.round()));
                let claim = format!("{design} sells {sales} units a second");
                let (crowd, p99) = (text::count(connections as u64), summary.total.latency.p99_us);
                let verdict = summary.verdict;
                self.racers.push((format!("{design}, {crowd} connections"), self.scenes.len()));
                let figures =
                    [crowd, sales, ratio + "x", busy, text::span(p99), verdict.to_string()];
                rows.push([format!("{design} ({how})")].into_iter().chain(figures).collect());
                let lines = self.add(Scene::passing(&name, claim, summary));
                failures.extend((verdict != Verdict::Pass).then_some(lines));
            }
        }
        let header = ["", "conns", "sales/s", "ratio", "busy/s", "p99", "checks"];
        show(&terminal::table(&header, rows, 1));
        failures.iter().for_each(|lines| show(lines));
        Ok(())
    }

    async fn lose_a_node(&mut self, show: fn(&str)) -> Result<()> {
        show(&heading("\n3. Scheduler: 3 nodes on etcd, one killed in the middle of a run"));
        let summary = jobs::killed_mid_run(self.options("killed-node")).await?;
        show(&format!("{}\n", terminal::tallies(&summary.outcomes)));
        show(&format!("{}\n", terminal::facts(&summary)));
        let claim = "no occurrence starts twice, and each is accounted for";
        show(&self.add(Scene::passing("killed-node", claim, summary)));
        Ok(())
    }

    async fn break_the_textbook(&mut self, show: fn(&str)) -> Result<()> {
        show(&heading("\n4. The textbook designs, under the same checkers"));
        let brief = |name| Options { ttl: Duration::from_secs(1), ..self.options(name) };
        let (theirs, ours) = (brief("textbook-paused"), brief("batched-paused"));

        let summary = sale::with_paused_holder(Strategy::Textbook, theirs).await?;
        let claim = "the textbook sale oversells when its lock holder pauses";
        show(&self.add(Scene::caught("textbook-paused", claim, sale::NO_OVERSELL, summary)));
        let summary = sale::with_paused_holder(Strategy::Batched, ours).await?;
        let claim = "ours does not, under the same pause";
        show(&self.add(Scene::passing("batched-paused", claim, summary)));

        let summary = jobs::textbook_with_late_node(self.options("textbook-late")).await?;
        let claim = "the textbook scheduler runs a job twice when a node is late";
        show(&self.add(Scene::caught("textbook-late", claim, jobs::STARTS_ONCE, summary)));
        Ok(())
    }

    fn options(&self, scene: &str) -> Options {
        Options { out: Some(self.folder.join(scene)), ..Options::default() }
    }

    /// Keeps a scene, and gives its lines: the claim, and whatever the checkers found wrong.
    fn add(&mut self, scene: Scene) -> String {
        let word = style(format!("{:<6}", scene.word())).bold();
        let word = if scene.shown { word.green() } else { word.red() };
        let reason = style(format!("({})", scene.summary.reason())).dim();
        let mut lines = vec![format!("  {word} {} {reason}", scene.claim)];
        lines.extend(scene.counterexample().map(terminal::counterexample));
        lines.extend(scene.summary.checks_that(Status::Unmade).map(terminal::check));
        self.scenes.push(scene);
        lines.join("\n")
    }

    /// Each racer's label and scene, and its sales a second as a percentage of the best.
    fn bars(&self) -> Vec<(&str, &Scene, f64)> {
        let racers = || self.racers.iter().map(|(label, at)| (label.as_str(), &self.scenes[*at]));
        let best = racers().map(|(_, scene)| scene.summary.rate("sold")).fold(1.0, f64::max);
        racers().map(|(label, it)| (label, it, it.summary.rate("sold") / best * 100.0)).collect()
    }

    /// A racer that passed needs no card beside its bar.
    fn cards(&self) -> impl Iterator<Item = &Scene> {
        let is_racer = |at| self.racers.iter().any(|&(_, racer)| racer == at);
        let scenes = self.scenes.iter().enumerate();
        scenes.filter(move |(at, scene)| !(scene.shown && is_racer(*at))).map(|(_, scene)| scene)
    }

    fn reason(&self) -> String {
        let unshown = self.scenes.iter().filter(|scene| !scene.shown).map(|scene| &*scene.name);
        match Vec::from_iter(unshown).join(", ") {
            names if names.is_empty() => "ours held, and the textbook designs were caught".into(),
            names => format!("these scenes did not show what they claim: {names}"),
        }
    }
}

impl Scene {
    fn passing(name: &str, claim: impl Into<String>, summary: Summary) -> Self {
        Self {
            name: name.to_owned(),
            claim: claim.into(),
            shown: summary.verdict == Verdict::Pass,
            summary,
        }
    }

    fn caught(name: &str, claim: &str, check: &str, summary: Summary) -> Self {
        let shown = summary.check(check).is_some_and(|check| check.status == Status::Violated);
        Self { name: name.to_owned(), claim: claim.to_owned(), shown, summary }
    }

    fn word(&self) -> &'static str {
        match (self.shown, self.summary.verdict) {
            (true, Verdict::Pass) => "PASS",
            (true, _) => "CAUGHT",
            (false, _) => "FAIL",
        }
    }

    fn counterexample(&self) -> Option<&crate::verdict::Counterexample> {
        self.summary.checks.iter().flat_map(|check| &check.counterexamples).next()
    }
}

fn heading(text: impl std::fmt::Display) -> String {
    format!("{}\n", style(text).bold())
}
