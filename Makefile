# Empty for the newest OTP 28 that this machine can get.
OTP ?=
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
COLLECTION := .work/collections/ansible_collections/erlmcp/beam

export ANSIBLE_COLLECTIONS_PATH := $(CURDIR)/.work/collections
export ANSIBLE_HOME := $(CURDIR)/.work/ansible
export PATH := $(BIN):$(PATH)
# Some releases of cryptography warn about an import inside Ansible.
export PYTHONWARNINGS := ignore:DSA is deprecated

.PHONY: install test slow coverage extended crash bench bench-sessions compat compat-oldest compat-newest sanity docs advisories lint dev packages

install: $(VENV)/ansible.ok $(COLLECTION)
	@$(BIN)/ansible-playbook -i localhost, -c local tools/install-here.yml \
		-e '{"asked_version": "$(OTP)", "ansible_python_interpreter": "$(BIN)/python"}' $(ARGS)

test: dev
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow and not extended' $(ARGS)

slow: dev
	$(BIN)/pytest -n 2 --dist worksteal -m 'slow and not extended' $(ARGS)

# Of the slow tests it measures only those that reach code which the quick ones cannot.
coverage: dev
	$(BIN)/python tools/check_coverage.py sh -c "$(MAKE) test && $(MAKE) slow ARGS='-m measured'"

compat: compat-oldest compat-newest

# The linters and Molecule need a newer ansible-core, so this environment has only what the tests import.
compat-oldest: packages $(COLLECTION)
	test -x .work/oldest/bin/pip || $(PYTHON) -m venv .work/oldest
	.work/oldest/bin/pip install --quiet 'ansible-core==2.16.*' $$(grep -vE '^(ansible|antsibull|molecule|mypy|ruff|types)' requirements-dev.txt)
	PATH=$(CURDIR)/.work/oldest/bin:$$PATH .work/oldest/bin/pytest -n 2 --dist worksteal -m compat $(ARGS)

# The newest ansible-core against hosts with the oldest Python that we support. pip hides a release that needs a newer
# Python than its own, so the controller gets the newest Python, and check_newest.py sees that nothing was hidden.
compat-newest: $(COLLECTION)
	test -x .work/py3.9/bin/python || micromamba create -qy -p $(CURDIR)/.work/py3.9 -c conda-forge python=3.9
	test -x .work/py3.14/bin/python || micromamba create -qy -p $(CURDIR)/.work/py3.14 -c conda-forge python=3.14
	$(MAKE) dev VENV=.work/newest PYTHON=.work/py3.14/bin/python
	.work/newest/bin/pip install --quiet --upgrade ansible-core
	.work/newest/bin/python tools/check_newest.py ansible-core
	TEST_HOST_PYTHON=$(CURDIR)/.work/py3.9/bin/python PATH=$(CURDIR)/.work/newest/bin:$$PATH \
		.work/newest/bin/pytest -n 2 --dist worksteal -m compat $(ARGS)

sanity: dev
	sh tools/sanity.sh $(ARGS)

advisories: $(VENV)/ansible.ok $(COLLECTION)
	PYTHONPATH=.work/collections $(BIN)/python tools/make_advisories.py $(ARGS)

docs: dev
	$(BIN)/python tools/generate.py
	$(BIN)/python tools/make_reference.py

extended: dev
	$(BIN)/pytest -m extended $(ARGS)

crash: dev
	rm -rf .work/sweep-counts
	CRASH_POINTS=all $(BIN)/pytest -v tests/crash/test_sweeps.py tests/crash/test_role.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m tests.crash.counts)

bench: dev
	$(BIN)/python -m benchmarks.speed --kerl '$(KERL)' $(ARGS)

bench-sessions: dev
	PYTHONPATH=.work/collections $(BIN)/python -m benchmarks.sessions $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=.work/collections $(BIN)/mypy -p ansible_collections.erlmcp.beam.plugins
	$(BIN)/ansible-lint --offline
	$(BIN)/antsibull-changelog lint
	$(BIN)/python tools/generate.py --check
	$(BIN)/python tools/make_reference.py --check

dev: packages $(VENV)/dev.ok $(COLLECTION)

packages:
	@sh tools/system-packages.sh

$(VENV)/ansible.ok:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Ansible needs Python 3.11 or later: run make PYTHON=<a newer python>")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'ansible-core>=2.16'
	@touch $@

$(VENV)/dev.ok: $(VENV)/ansible.ok requirements-dev.txt
	$(BIN)/pip install --quiet -r requirements-dev.txt
	@touch $@

# Ansible finds a collection only under this path. Linking the whole checkout would make a loop.
$(COLLECTION):
	@mkdir -p $@
	@for part in galaxy.yml meta playbooks plugins roles; do ln -s ../../../../../$$part $@/$$part; done
