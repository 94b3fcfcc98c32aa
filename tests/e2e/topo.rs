//! `braid topo`

use std::fs;
use std::path::Path;

use anyhow::Result;
use braid_bench::lab::{Host, Node};
use serde_json::{Value, json};

use crate::support::*;

fn run_topo(command: &str, file: &Path, extra: &[&str]) -> Result<CommandOutput> {
    run_braid_with_args(&[&["topo", command, &file.to_string_lossy()], extra].concat())
}

fn query_example(command: &str, extra: &[&str]) -> Result<Value> {
    let run = run_topo(
        command,
        &get_repository_path("configs/fabric/topology.toml"),
        &[extra, &["--json"]].concat(),
    )?;
    serde_json::from_str(&run.stdout).map_err(|_| anyhow::anyhow!(run.stderr))
}

#[test]
fn zfilter_contains_its_link_ids_and_traces_to_its_destination() -> Result<()> {
    let (links, paths) =
        (query_example("links", &[])?, query_example("paths", &["London", "vienna", "--count", "2"])?);
    assert_eq!(links.as_array().unwrap().len(), 12);
    assert_eq!(paths[0]["nodes"], json!(["london", "amsterdam", "frankfurt", "vienna"]));
    assert_eq!(
        (&paths[1]["nodes"], &paths[1]["group_id"]),
        (&json!(["london", "paris", "vienna"]), &json!(2))
    );
    let (table, zfilter) = (paths[1]["table"].as_u64().unwrap(), paths[1]["zfilter"].as_str().unwrap());
    let first =
        links.as_array().unwrap().iter().find(|link| link["from"] == "london" && link["to"] == "paris");
    let id = first.unwrap()["link_ids"][table as usize].as_str().unwrap();
    assert!(zfilter.parse::<braid_dataplane::lipsin::ZFilter>()?.contains(&id.parse()?));
    let trace = query_example("trace", &["london", zfilter, "--table", &table.to_string()])?;
    assert_eq!(
        trace,
        json!({"links": [["london", "paris"], ["paris", "vienna"]], "delivered": ["vienna"], "repeats": []})
    );

    let tree = query_example("tree", &["london", "vienna", "paris", "amsterdam"])?;
    assert_eq!((&tree["tree_links"], &tree["efficiency_pct"]), (&json!(3), &json!(100.0)));
    let error = query_example("paths", &["london", "wien"]).unwrap_err().to_string();
    assert!(error.contains("did you mean \"vienna\""), "{error}");
    Ok(())
}

#[test]
fn labels_are_escaped_in_drawings_and_plans() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (file, label) = (directory.path().join("net.toml"), "../<script>\"&");
    fs::write(&file, format!("[node.a]\n[node.{label:?}]\n[[link]]\nbetween = [\"a\", {label:?}]\n"))?;
    let svg = run_topo("draw", &file, &["a", label])?.stdout;
    assert!(
        svg.contains("&lt;script&gt;") && svg.contains("path 1: group 1") && !svg.contains("<script"),
        "{svg}"
    );
    let out = directory.path().join("out");
    assert_eq!(run_topo("plan", &file, &["--out", &out.to_string_lossy()])?.exit_code, Some(0));
    assert!(out.join("script.toml").exists());
    Ok(())
}

#[test]
fn example_plan_runs_and_replanning_preserves_keys_and_edits() -> Result<()> {
    run_isolated(|| {
        let run_plan = || {
            run_topo("plan", &get_repository_path("configs/fabric/topology.toml"), &["--out", "/run/fabric"])
        };
        let read_plan_files = || {
            ["/run/fabric/paris.key", "/run/fabric/london.toml"].map(|file| fs::read_to_string(file).unwrap())
        };
        assert!(run_plan()?.stdout.contains("5 of their keys are new"));
        let before = read_plan_files();
        assert!(run_plan()?.stdout.contains("0 of their keys are new"));
        assert_eq!(read_plan_files(), before);
        assert_eq!(before[1].matches("[manager.path.").count(), 2);

        let host = Host::new(false)?;
        let start = |name| {
            Node::start(
                get_program_path(),
                &host,
                &Path::new("/run/fabric").join(name).with_extension("toml"),
            )
        };
        let mut nodes = ["london", "vienna", "amsterdam", "frankfurt", "paris"]
            .map(start)
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        nodes[..2].iter_mut().try_for_each(|gateway| gateway.wait_for_paths(2).map(drop))?;

        append_to_file(Path::new("/run/fabric/london.toml"), "# mine\n")?;
        let failed_plan = run_plan()?;
        assert!(
            failed_plan.exit_code == Some(1)
                && failed_plan.stderr.contains("london.toml is not as a plan left it"),
            "{}",
            failed_plan.stderr
        );
        assert!(read_plan_files()[1].ends_with("# mine\n"));
        Ok(())
    })
}
