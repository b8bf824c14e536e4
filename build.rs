//! Turns the `pgNN` feature into `since_pgNN` conditions, so that code names the version where a
//! difference begins.

fn main() {
    const MAJORS: std::ops::RangeInclusive<u32> = 14..=18;
    let chosen = |major: &u32| std::env::var_os(format!("CARGO_FEATURE_PG{major}")).is_some();
    let target = MAJORS.clone().find(chosen).unwrap_or_default();
    for major in MAJORS {
        println!("cargo::rustc-check-cfg=cfg(since_pg{major})");
        if target >= major {
            println!("cargo::rustc-cfg=since_pg{major}");
        }
    }
    println!("cargo::rustc-check-cfg=cfg(misuse)");
    println!("cargo::rerun-if-changed=build.rs");
}
