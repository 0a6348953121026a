# Each target sets up what it needs in .venv on first use. Versions are in pyproject.toml.
M = 4
O = 2
UNIT =
SIM ?= icarus
LIB =
PYTHON ?= python3

# Users' values reach the shell as variables, so that they stay text.
# Make would expand a `$` in them first.
GIVEN := M O UNIT SIM LIB TEXT CALIBRATION_TEXT GLUE ONLY
$(foreach name,$(GIVEN),$(eval override $(name) := $$(value $(name))))
export $(GIVEN)
FORMAT := bbfp$${M}_$${O}
UNITS := all --format "$(FORMAT)" --units "$$UNIT"
LIBERTY := $(if $(LIB),--liberty "$$LIB")
BIN := .venv/bin
BLOCKSPIKE := $(BIN)/python -m blockspike
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --dist worksteal

.PHONY: help verilog sim area sweep bench test test-hw lint clean
.NOTPARALLEL:

help:
	@echo 'make verilog M=4 O=2 [UNIT=mac]               Verilog and manifests'
	@echo 'make sim M=4 O=2 [UNIT=] [SIM=] [WAVES=1]     cocotb against the golden model'
	@echo 'make area M=4 O=2 [UNIT=] [LIB=FILE|sg13g2]   area and clock period'
	@echo 'make sweep [LIB=]                             every standard configuration'
	@echo 'make bench [LIB=] [TEXT=] [ONLY=]             the figures in the docs'
	@echo 'make test | test-hw | lint | clean'

verilog: .venv/has-base
	@$(BLOCKSPIKE) verilog $(UNITS) --out "build/verilog/$(FORMAT)"

sim: .venv/has-base
	@$(BLOCKSPIKE) verify $(UNITS) --simulator "$$SIM" \
		$(if $(filter-out 0,$(WAVES)),--waves "build/waves/$(FORMAT)")

area: .venv/has-base
	@$(BLOCKSPIKE) area $(UNITS) $(LIBERTY) --out "build/area/$(FORMAT)"

sweep: .venv/has-base
	@$(BLOCKSPIKE) sweep $(LIBERTY) --out build/sweep

bench: .venv/has-bench
	@$(BLOCKSPIKE) bench $(LIBERTY) --out build/bench.json $(if $(ONLY),--only "$$ONLY") \
		$(if $(TEXT),--text "$$TEXT") $(if $(CALIBRATION_TEXT),--calibration-text "$$CALIBRATION_TEXT") \
		$(if $(GLUE),--glue "$$GLUE")

test: .venv/has-test .venv/has-models
	$(PYTEST)

test-hw: .venv/has-test
	$(PYTEST) --ignore sim_tests/tests/models

lint: .venv/has-test .venv/has-models
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy

clean:
	rm -rf build

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	@echo 'Installing $(if $(filter base,$*),blockspike,the extra "$*") in .venv' >&2
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check \
		--editable '.$(if $(filter base,$*),,[$*])' > .venv/install.log 2>&1 \
		|| { tail -n 20 .venv/install.log >&2; exit 1; }
	@touch $@ .venv/has-base
