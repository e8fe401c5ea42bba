# What needs the AWS SDK is built with --workspace: another set of packages means other features, and so a second build of it.
NATRON_CACHE ?= $(HOME)/.cache/natron
export NATRON_CACHE
export PATH := $(PATH):/usr/sbin

TOOLS := $(NATRON_CACHE)/venv/tools/bin
PYTHON := $(shell git ls-files --cached --others --exclude-standard '*.py' $(addprefix integration-tests/openstack/,describe record stage) 2>/dev/null)
PYTHON_SOURCE := $(foreach file,$(PYTHON),$(if $(findstring /tests/,$(file)),,$(file)))

.PHONY: build demo test soak test-release capture-release test-large test-stock test-openstack fuzz lint chaos schemas bench bench-openstack bench-reactor

build:
	@scripts/setup system
	cargo build --workspace

# With CONSOLE=1 it stays, and serves the web console.
demo:
	@scripts/setup salt-3008
	cargo build --workspace
	@$(or $(CARGO_TARGET_DIR),target)/debug/natron-demo $(if $(CONSOLE),--console)

# More tests at once than cores, because most of them mainly wait.
test:
	@scripts/setup
	RUST_TEST_THREADS=$${RUST_TEST_THREADS:-$$(($$(nproc) + 2))} cargo test --workspace --no-fail-fast

# STEPS generated steps of a whole estate, from the seed SEED on. SCRIPT names a file of steps to run in their place.
soak:
	@scripts/setup nats
	cargo test --workspace --test scenarios estate::soak -- --ignored --nocapture

# The commits of the releases that wrote each format of the store. Their binaries are built once.
RELEASES = first=$$(scripts/build-release 35548c4) && second=$$(scripts/build-release 2a75550) && \
	NATRON_FORMAT_1=$$first NATRON_FORMAT_2=$$second

# Upgrades from each release's own binary and JetStream's own files, and a migration of 10,000 machines.
test-release:
	@scripts/setup salt-3008 nats
	$(RELEASES) cargo test --workspace --test scenarios release:: -- --ignored --nocapture --skip capture

# Rewrites integration-tests/releases.
capture-release:
	@scripts/setup salt-3008 tools powershell nats
	$(RELEASES) cargo test --workspace --test scenarios capture -- --ignored

# A map of 5,000 machines, applied and destroyed.
test-large:
	@scripts/setup nats
	cargo test --workspace --test scenarios large_requests -- --ignored

# Plain Debian 12 guests under systemd-nspawn. Needs root on Debian 12.
test-stock:
	@scripts/setup salt-3007 salt-3008 stock nats
	cargo test --workspace --test scenarios --no-run
	RUST_TEST_THREADS=2 integration-tests/stock/run cargo test --offline --workspace --test scenarios stock:: -- --ignored

# OpenStack's scenarios on a real control plane, in place of the stand-in. Needs root on Debian 12.
test-openstack:
	@scripts/setup salt-3008 openstack nats
	cargo test --workspace --test scenarios --no-run
	RUST_TEST_THREADS=1 integration-tests/openstack/run cargo test --offline --workspace --test scenarios openstack::

# FUZZ is the seconds for each target, and perhaps some of their names.
fuzz:
	fuzz/run $(or $(FUZZ),60)

# Needs Docker. Options go in CHAOS, such as CHAOS="--seed 7".
chaos:
	@scripts/setup salt-3008 nats
	cargo build --workspace
	@$(or $(CARGO_TARGET_DIR),target)/debug/natron-chaos $(CHAOS)

# Takes over an hour, and needs micromamba and root on Debian 12. BENCH names some of the cases: see its --help.
bench:
	@scripts/setup salt-3007 salt-3008 terraform tools web chromium gnuplot nats stock
	cargo build --workspace --release
	@integration-tests/stock/run $(or $(CARGO_TARGET_DIR),target)/release/natron-bench $(BENCH)

bench-openstack:
	@scripts/setup openstack nats
	integration-tests/openstack/record --install
	cargo build --workspace --release
	@integration-tests/openstack/run $(or $(CARGO_TARGET_DIR),target)/release/natron-bench openstack

schemas:
	NATRON_REGENERATE=1 cargo test --workspace --lib --bins generated_files

bench-reactor:
	@scripts/setup salt-3008 nats
	cargo build --workspace --release
	@$(or $(CARGO_TARGET_DIR),target)/release/bench-reactor $(BENCH)

lint:
	@scripts/setup tools
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- --deny warnings
	$(if $(PYTHON),$(TOOLS)/ruff check $(PYTHON))
	$(if $(PYTHON),$(TOOLS)/ruff format --check $(PYTHON))
	$(if $(PYTHON_SOURCE),$(TOOLS)/mypy --scripts-are-modules $(PYTHON_SOURCE))

# What is shipped. NATRON names a binary to pack in place of a release build.
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release/natron
DEBUG := $(or $(CARGO_TARGET_DIR),target)/debug
# The last release's binary and deployments, to upgrade from.
RELEASED := $(DEBUG)/released
NATRON ?= $(RELEASE)
IMAGE ?= natron

.PHONY: deb image dist test-install advisories licences test-deploy $(RELEASE)

$(RELEASE):
	cargo build --workspace --release --locked --bin natron

deb: $(NATRON)
	deploy/debian/build $(NATRON) target/debian

image: $(NATRON)
	deploy/image/build $(NATRON) $(IMAGE) $(BASE)

# All that a release consists of, with checksums.
dist: $(NATRON)
	@scripts/setup tools helm
	deploy/dist/build $(NATRON) target/dist $(BASE)

# Builds the last commit as `cargo install --git` does, and creates a machine with it. PROFILE=dev is quicker.
test-install: build
	deploy/dist/test-git $(DEBUG)/natron-sim $(or $(PROFILE),release)

# Fetches the database from GitHub, which is why .ci/run leaves it out.
advisories:
	cargo deny check advisories

licences:
	cargo deny check licenses

# Needs root, Docker, and the tools that docs/deployment.md lists.
test-deploy: build licences
	@scripts/setup salt-3008 nats compose kubernetes
	deploy/monitoring/test
	deploy/helm/cluster deploy/helm/test
	rm -rf $(RELEASED) && mkdir -p $(RELEASED) && git archive 2a75550 deploy LICENSE | tar -x -C $(RELEASED)
	cp "$$(scripts/build-release 2a75550)" $(RELEASED)/natron
	cargo build --workspace
	deploy/debian/test "$$(deploy/debian/build $(DEBUG)/natron $(DEBUG))" $(DEBUG)/natron-sim \
		"$$($(RELEASED)/deploy/debian/build $(RELEASED)/natron $(RELEASED))"
	cargo test --workspace --test scenarios packaging::compose -- --ignored
	NATRON_RELEASED=$(abspath $(RELEASED)) deploy/helm/cluster \
		cargo test --workspace --test scenarios packaging:: -- --ignored --skip compose --test-threads 1
