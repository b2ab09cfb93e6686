import io

import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

from givdist import InputError, open_store, read_table
from givdist.cli.main import app
from givdist.data.units import units_of
from tests.parsing.bounds import above, below, cells

OLDER = (
    "ActivityIdentifier,ActivityTypeCode,ActivityMediaName,ActivityStartDate,"
    "MonitoringLocationIdentifier,CharacteristicName,ResultSampleFractionText,MethodSpeciationName,"
    "ResultMeasureValue,ResultMeasure/MeasureUnitCode,ResultDetectionConditionText,"
    "MeasureQualifierCode,ResultStatusIdentifier,DetectionQuantitationLimitMeasure/MeasureValue,"
    "DetectionQuantitationLimitMeasure/MeasureUnitCode"
)
WQX3 = (
    "Activity_ActivityIdentifier,Activity_TypeCode,Activity_Media,Activity_StartDate,"
    "Location_Identifier,Result_Characteristic,Result_SampleFraction,Result_MethodSpeciation,"
    "Result_Measure,Result_MeasureUnit,Result_ResultDetectionCondition,Result_MeasureQualifierCode,"
    "Result_MeasureStatusIdentifier,DetectionLimit_MeasureA,DetectionLimit_MeasureUnitA"
)
A, B = "a,Sample-Routine,Water,2024-03-01,well", "b,Sample-Routine,Water,2024-04-01,weir"
C = "c,Quality Control Sample-Field Replicate,Water,2024-04-01,weir"
RECORDS = f"""
{A},Iron,Dissolved,None,0.2,mg/L,,,Final,0.05,mg/L
{A},Iron,Total,,,,Not Detected,,Final,50,ug/l
{A},Nitrate,Dissolved,,1,mg/l as N,,,Final,,
{A},Nitrate,Dissolved,,4.4,mg/l asNO3,,,Final,,
{A},Escherichia coli,,,,,Present Above Quantification Limit,,Final,2419.6,MPN/100mL
{B},Iron,Dissolved,,300,ug/l,Between Inst Detect and Quant Limit,J,Final,500,ug/l
{B},Iron,Total,,80,ug/l,,U,Final,,
{B},Nitrate,Dissolved,as N,0,mg/L,Not Detected,,Final,40,ug/L
{C},Iron,Dissolved,,*Non-detect,mg/L,,,Final,0.05,mg/L
{C},Iron,Total,,20,ug/l,Detected Not Quantified,,Final,60,ug/l
d,Sample-Routine,Sediment,2024-05-01,weir,Iron,Total,,38000,mg/kg,,H,Final,,
e,Quality Control Sample-Field Blank,Water,2024-05-01,weir,Iron,Total,,1,ug/l,,,Final,,
e,Quality Control Sample-Lab Matrix Spike Duplicate,Water,2024-05-01,weir,Zinc,,,9,ug/l,,,Final,,
{B},Iron,Total,,9999,ug/l,,,Rejected,,
{B},Iron,Total,,9999,ug/l,,H;R,Final,,
{B},Weather,,,Cloudy,None,,,Final,,
{B},pH,,,,,Not Reported,,Final,,
{B},Iron,Total,,,ug/l,Not Detected,,Final,,
{B},Iron,Total,,>5,ug/l,Not Detected,,Final,,
"""
COLUMNS = {
    "Iron, dissolved": ("mg/L", [0.2, 0.3, below(0.05)]),
    "Iron, total": ("ug/l", [below(50), below(80), below(60)]),
    "Nitrate, dissolved, as N": ("mg/l", [1, below(0.04)]),
    "Nitrate, dissolved, as NO3": ("mg/l", [4.4]),
    "Escherichia coli": ("MPN/100mL", [above(2419.6)]),
    "Iron, total, in sediment": ("mg/kg", [38000]),
}


def assert_read(data):
    found = {
        name: (unit, cells(data.isel(cell=data["cell_column"].values == at)))
        for at, (name, unit) in enumerate(zip(data["column"].values, units_of(data), strict=True))
    }
    assert found == COLUMNS
    assert data["row"].values.tolist() == ["a", "b", "c", "d"]
    site, date = data.attrs["table"]["carried"]
    assert (data[site].values[1], data[date].values[1]) == ("weir", "2024-04-01")
    account = data.attrs["table"]["records"]
    assert (account["read"], list(account["left_out"].values())) == (19, [2, 2, 1, 1, 1, 1])


@pytest.mark.parametrize("header", [OLDER, WQX3, OLDER.replace("/", "."), WQX3.lower()])
def test_an_export_needs_no_options(read, header, small_bands):
    assert_read(read(header + RECORDS))


def test_an_export_that_went_through_pandas_or_r(read):
    frame = pd.read_csv(io.StringIO(OLDER + RECORDS))
    assert_read(read_table(frame))
    assert_read(read(frame[frame.columns[::-1]].to_csv(na_rep="NA")))


def test_converting_accounts_for_every_record(tmp_path, monkeypatch, small_bands):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text(WQX3 + RECORDS)
    said = CliRunner().invoke(app, ["convert", "a.csv", "a.zarr"], catch_exceptions=False).stdout
    assert "Used 11 of the export's 19 records. Left out: 2 blanks" in said
    xr.testing.assert_identical(open_store("a.zarr").compute(), read_table("a.csv"))


def test_a_limit_for_the_non_detects_that_have_none(read):
    assert read(OLDER + RECORDS, limit="1 ug/L").sizes["cell"] == 12


def test_laid_out_by_hand_it_names_the_units_and_conditions(read):
    names = {"row": "ActivityIdentifier", "column": "CharacteristicName"}
    with pytest.raises(InputError) as refusal:
        read(OLDER + RECORDS, **names, value="ResultMeasureValue")
    assert 'unit="ResultMeasure/MeasureUnitCode"' in str(refusal.value)
    assert 'sign="ResultDetectionConditionText"' in str(refusal.value)


def test_an_export_with_nothing_to_use(read):
    with pytest.raises(InputError, match=r"no result to use.*1 rejected"):
        read(f"{OLDER}\n{B},Iron,Total,,9,ug/l,,,Rejected,,\n")
