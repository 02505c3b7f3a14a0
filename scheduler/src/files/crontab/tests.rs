use super::*;

fn jobs(text: &str) -> Vec<Job> {
    parse(text, &Options::default()).unwrap().plan.jobs
}

fn command(job: &Job) -> &Command {
    let Action::Command(command) = &job.action else { panic!("{job:?}") };
    command
}

#[test]
fn variables_and_zones_reach_only_later_lines() {
    let jobs =
        jobs("@daily a\nSHELL=/bin/bash\nK = ' v '\nCRON_TZ=Asia/Tokyo\n5\t4 * * sun\t-n K=1  b");
    assert_eq!(jobs[0].schedule.to_string(), "@daily (UTC)");
    assert!(command(&jobs[0]).env.is_empty());
    assert_eq!(jobs[1].schedule.to_string(), "5 4 * * sun (Asia/Tokyo)");
    assert_eq!(command(&jobs[1]).argv, ["/bin/bash", "-c", "K=1  b"]);
    assert_eq!(command(&jobs[1]).env["K"], " v ");
}

#[test]
fn percent_signs_start_and_break_the_input() {
    let jobs = jobs(r"@daily mail -s $(date +\%F) \x%Hello,%100\% done");
    assert_eq!(command(&jobs[0]).argv[2], r"mail -s $(date +%F) \x");
    assert_eq!(command(&jobs[0]).stdin.as_deref(), Some("Hello,\n100% done\n"));
}

#[test]
fn names_survive_reordering_and_windows_and_repeats_stay_apart() {
    let (clean, moved) = (
        jobs("@daily /bin/a\n@hourly b\n"),
        jobs("\u{feff}@hourly b \r\n\r\n # c\r@daily\t/bin/a"),
    );
    assert_eq!([&clean[0], &clean[1]], [&moved[1], &moved[0]]);
    assert_eq!(jobs("@daily /bin/a\n@daily /bin/a")[1].name, format!("{}-2", clean[0].name));
}

#[test]
fn what_cannot_be_honoured_is_named_by_line_and_stops_the_import() {
    let text = "@reboot ada a\n@daily bob b\n0 0 30 2 * ada c\nrubbish\n@daily ada d\nCRON_TZ=Oz\n@daily ada e";
    let mut options = Options { system: true, user: Some("ada".into()), ..Options::default() };
    let error = parse(text, &options).unwrap_err().to_string();
    let expected = [
        "1: @reboot",
        "2: it runs as bob",
        "3: the schedule",
        "4: expected",
        "7: unknown time zone",
    ];
    assert!(expected.iter().all(|line| error.contains(&format!("line {line}"))), "{error}");
    options.skip_unsupported = true;
    let kept = parse(text, &options).unwrap().plan.jobs;
    assert_eq!(kept.iter().map(|job| &command(job).argv[2]).collect::<Vec<_>>(), ["d"]);
}

#[test]
fn a_crontab_past_a_limit_is_refused() {
    let large = format!("K={}\n", "v".repeat(60_000));
    for (text, cause) in [
        ("@daily a\n".repeat(250_001), "over 250000 jobs"),
        ("rubbish\n".repeat(1001), "over 1000 lines cannot be imported; the first is line 1"),
        (format!("@daily {}", "a".repeat(LARGEST_JOB)), "line 1: it is over 65536 bytes"),
        (large + &"@daily a\n".repeat(3000), "copies of the variables"),
    ] {
        let error = parse(&text, &Options::default()).map(drop).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_line_that_would_quietly_do_something_else_is_refused() {
    for line in ["0 0 4 * * * backup", "0 4 * * * root backup", "@daily pgrep d || d &"] {
        assert!(parse(line, &Options::default()).unwrap_err().to_string().contains("line 1"));
    }
}
