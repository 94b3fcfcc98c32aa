//! Compiles the C shim against Intel's IPsec library, on x86-64.

fn main() {
    println!("cargo::rerun-if-changed=src/shim.c");
    if std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64") {
        if cc::Build::new().file("src/shim.c").opt_level(3).try_compile("gcm_shim").is_err() {
            println!("cargo::error=intel-ipsec-mb not found. Run: apt-get install libipsec-mb-dev");
        }
        println!("cargo::rustc-link-lib=IPSec_MB");
    }
}
