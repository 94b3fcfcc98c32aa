use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::config::Config;
use crate::diff::list_static_changes;
use crate::keys::{KeyError, PrivateKey, read_key_file, write_key_file};
use crate::node::DynamicConfig;

const VALID_CONFIG: &str = r#"[node]
name = "branch"
private_key_file = "branch.key"

[lan.office]
device = "eth1"
addresses = ["192.168.1.1/24", "fd00:1::1/64"]
routes = [{ to = "172.16.0.0/16", via = "192.168.1.254" }]
neighbors = { "192.168.1.254" = "02:00:00:00:00:0a" }

[wan.fibre]
device = "0000:3b:00.0"
addresses = ["192.0.2.2/24"]
gateways = ["192.0.2.1"]

[peer.hub]
public_key = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="
routes = ["192.168.2.0/24"]
scheduler = "min-rtt"

[peer.hub.path.fibre]
wan = "fibre"
remote = "198.51.100.1:47200"
group_id = 1

[group.1]
coupling = "lia"
"#;

/// Loads `text` from a temporary directory, whose path is removed from any error message.
fn load_config(text: &str) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    write_key_file(&PrivateKey::generate(), &directory.path().join("branch.key")).unwrap();
    fs::write(directory.path().join("branch.toml"), text).unwrap();
    Config::load(&directory.path().join("branch.toml"))
        .map_err(|error| error.to_string().replace(&format!("{}/", directory.path().display()), ""))
}

/// Formats the loaded configuration without its random private key.
fn describe_config(text: &str) -> Result<String, String> {
    let config = load_config(text)?;
    Ok(format!("{:?}", Config { runtime: DynamicConfig { private_key: None, ..config.runtime }, ..config }))
}

#[test]
fn diff_lists_static_keys_and_ignores_dynamic_keys() {
    let old = load_config(VALID_CONFIG).unwrap();
    let cases: [(&str, &str, &[&str]); 9] = [
        ("min-rtt", "round-robin", &[]),
        ("192.0.2.2/24", "192.0.2.3/24", &[]),
        ("[wan.fibre]", "[wan.fibre]\nlisten = 47200", &[]),
        ("\"branch\"", "\"renamed\"", &["node.name"]),
        ("[node]", "[node]\nstate_file = \"usage\"", &["node.state_file"]),
        ("[node]", "[metrics]\n[node]", &["[metrics]"]),
        ("[node]", "[dpdk]\nsession_memory_mb = 64\n[node]", &["dpdk.session_memory_mb"]),
        ("[wan.fibre]", "[wan.fibre]\nmtu = 1400\nvlan = 7", &["wan.fibre.vlan", "wan.fibre.mtu"]),
        ("lan.office", "lan.guest", &["removing lan.office", "adding lan.guest"]),
    ];
    for (from, to, expected) in cases {
        let new = load_config(&VALID_CONFIG.replace(from, to)).unwrap();
        assert_eq!(list_static_changes(&old, &new), expected, "{to:?}");
    }
}

#[test]
fn equivalent_spellings_produce_the_same_config() {
    let expected = describe_config(VALID_CONFIG).unwrap();
    assert!(expected.contains("coupling: Lia") && expected.contains("gateways: [192.0.2.1]"), "{expected}");
    let equivalent_edits = [
        ("\n", "\r\n"),
        ("[node]", "\u{feff}[node]"),
        ("min-rtt", "Min_RTT"),
        ("lia", "LIA"),
        ("0000:3b:00.0", "3B:00.0"),
        ("fd00:1::1", "FD00:0001::1"),
        ("02:00:00:00:00:0a", "02-00-00-00-00-0A"),
        ("\"192.0.2.1\"", "\" 192.0.2.1 \""),
    ];
    for (from, to) in equivalent_edits {
        assert_eq!(describe_config(&VALID_CONFIG.replace(from, to)).as_ref(), Ok(&expected), "{to:?}");
    }
}

#[test]
fn invalid_input_reports_span_message_and_hint() {
    let invalid_edits = [
        ("gateways", "gateway"),
        ("[wan.fibre]", "[WAN.fibre]"),
        ("device = \"eth1\"\n", ""),
        ("name = \"branch\"", "name = branch"),
        ("\"branch\"", "\"../etc\""),
        ("branch.key", "missing.key"),
        ("192.168.1.1/24", "192.168.1.1"),
        ("192.168.1.1/24", "192.168.1.0/24"),
        ("192.168.2.0/24", "192.168.2.1/24"),
        ("192.168.2.0/24", "192.168.1.0/24"),
        ("\"192.0.2.1\"", "\"192.0.3.1\""),
        ("gateways = [\"192.0.2.1\"]", ""),
        ("0000:3b:00.0", "eth1"),
        ("Hh8=", ""),
        ("min-rtt", "fastest"),
        ("wan = \"fibre\"", "wan = \"fiber\""),
        ("198.51.100.1:47200", "198.51.100.1"),
        ("198.51.100.1:47200", "[2001:db8::1]:47200"),
        ("group_id = 1", "group_id = \"1\""),
        ("coupling = \"lia\"", "weight = 0"),
    ];
    let errors =
        invalid_edits.map(|(from, to)| describe_config(&VALID_CONFIG.replace(from, to)).unwrap_err());
    insta::assert_snapshot!(errors.join("\n\n"));
}

#[test]
fn group_readable_key_file_is_rejected() {
    let directory = tempfile::tempdir().unwrap();
    let (file, key) = (directory.path().join("key"), PrivateKey::generate());
    write_key_file(&key, &file).unwrap();
    assert_eq!(read_key_file(&file).unwrap(), key);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    assert!(matches!(read_key_file(&file), Err(KeyError::InsecurePermissions(0o640))));
}
