//! Compiles the C shim against the installed DPDK and generates bindings to it.

use std::{env, panic, path::PathBuf, process};

/// Stable, non-inline DPDK functions, which need no shim.
const DIRECT_FUNCTIONS: &str = "rte_(eal_init|dev_probe|strerror|version|thread_(un)?register|pktmbuf_free_bulk\
    |mempool_avail_count|eth_dev_(start|stop|close|socket_id|[gs]et_mtu)\
    |eth_promiscuous_(en|dis)able|eth_allmulticast_enable)";

fn report_missing(dependency: &str, package: &str) -> ! {
    println!("cargo::error={dependency} not found. Run: apt-get install --no-install-recommends {package}");
    process::exit(0)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src");
    let Ok(dpdk) = pkg_config::Config::new().atleast_version("22.11").cargo_metadata(false).probe("libdpdk")
    else {
        report_missing("DPDK 22.11 or later", "pkg-config libdpdk-dev")
    };
    // The crate drops flags such as -march and -include, which DPDK's headers need.
    let pkg_config = env::var("PKG_CONFIG").unwrap_or("pkg-config".into());
    let cflags = process::Command::new(pkg_config).args(["--cflags", "libdpdk"]).output()?.stdout;
    let cflags: Vec<&str> = str::from_utf8(&cflags)?.split_whitespace().collect();

    cc::Build::new()
        .files(["src/shim.c", "src/port.c"])
        .flags(&cflags)
        .define("ALLOW_EXPERIMENTAL_API", None)
        .opt_level(3)
        .compile("dpdk_shim");
    for path in &dpdk.link_paths {
        println!("cargo::rustc-link-search=native={}", path.display());
    }
    for library in &dpdk.libs {
        println!("cargo::rustc-link-lib={library}");
    }

    if panic::catch_unwind(bindgen::clang_version).is_err() {
        report_missing("libclang", "libclang-dev")
    }
    bindgen::builder()
        .header("src/shim.h")
        .clang_args(&cflags)
        .allowlist_item("shim_.*")
        .allowlist_function(DIRECT_FUNCTIONS)
        .rustified_enum("shim_health")
        .opaque_type("rte_mbuf|rte_mempool")
        .no_copy("rte_mbuf|rte_mempool")
        .allowlist_recursively(true)
        .derive_default(true)
        .generate_comments(false)
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}
