"""What a new structure set and a new SEG share: the patient, the study, references to images, and saving."""

import copy
import re
import struct
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from ...version import __version__
from .dataset import END_OF_IMAGE_HEADER, KINDS, RTSTRUCT_CLASS, parsing, read
from .series import Image

MANUFACTURER = "ShapeOdds"
PATIENT_AND_STUDY = (
    "PatientName PatientID PatientBirthDate PatientSex StudyInstanceUID StudyDate StudyTime StudyID AccessionNumber "
    "ReferringPhysicianName PositionReferenceIndicator"
)
"""What a new file must have, if only blank, and takes from one of the same study."""
IF_PRESENT = (
    "IssuerOfPatientID PatientAge PatientSize PatientWeight StudyDescription PatientIdentityRemoved "
    "DeidentificationMethod DeidentificationMethodCodeSequence"
)
BULK = (0x30060039, 0x52009230)
"""The sequences of contours and of frames, which are long and hold no names."""


def item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def reference_to(image: Image, **attributes: Any) -> Dataset:
    frame = {"ReferencedFrameNumber": image.frame} if image.frame else {}
    return item(ReferencedSOPClassUID=image.sop_class, ReferencedSOPInstanceUID=image.instance, **frame, **attributes)


def text(name: str, length: int = 64) -> str:
    """Return a name as one DICOM string, which has a limited length and no backslash or control character."""
    return re.sub(r"[\\\x00-\x1f]", " ", name).encode(errors="replace")[:length].decode(errors="ignore").strip()


def decimals(values: Any) -> list[str]:
    """Return numbers as decimal strings, which have at most 16 characters."""
    return [f"{value + 0.0:.9g}" for value in np.ravel(values)]


def new_uid() -> str:
    return uid.generate_uid(None)


def new_file(like: Path, sop_class: str, frame: str, description: str) -> Dataset:
    """Return the start of a new series in the patient, study and frame of reference of the file `like`."""
    now, dataset = datetime.now(), item(**dict.fromkeys(PATIENT_AND_STUDY.split()))
    with parsing(like):
        source = read(like, END_OF_IMAGE_HEADER)
        source.decode()
        for keyword in f"{PATIENT_AND_STUDY} {IF_PRESENT}".split():
            if source.get(keyword):
                dataset.add(copy.deepcopy(source[keyword]))
    for event in ("InstanceCreation", "Series", "StructureSet" if sop_class == RTSTRUCT_CLASS else "Content"):
        dataset.update(item(**{f"{event}Date": f"{now:%Y%m%d}", f"{event}Time": f"{now:%H%M%S}"}))
    dataset.update(
        item(
            SOPClassUID=sop_class,
            SOPInstanceUID=new_uid(),
            Modality=KINDS[sop_class],
            SeriesInstanceUID=new_uid(),
            SeriesNumber=1000,
            SeriesDescription=text(f"{MANUFACTURER} {description}"),
            InstanceNumber=1,
            FrameOfReferenceUID=frame,
            Manufacturer=MANUFACTURER,
            ManufacturerModelName=MANUFACTURER,
            DeviceSerialNumber="0",
            SoftwareVersions=__version__,
        )
    )
    return dataset


def save(dataset: Dataset, path: Path, syntax: str) -> None:
    """Write a file in Latin-1, which every planning system takes, unless its text needs UTF-8."""
    named = Dataset({each.tag: each for each in dataset if each.tag not in BULK})
    texts = (str(each.value) for each in named.iterall() if each.VR in ("LO", "PN", "SH", "ST", "LT", "UC"))
    dataset.SpecificCharacterSet = "ISO_IR 100" if max("".join(texts)) <= "\xff" else "ISO_IR 192"
    dataset.preamble = bytes(128)
    dataset.file_meta = FileMetaDataset(
        item(
            FileMetaInformationGroupLength=0,
            FileMetaInformationVersion=struct.pack(">H", 1),
            MediaStorageSOPClassUID=dataset.SOPClassUID,
            MediaStorageSOPInstanceUID=dataset.SOPInstanceUID,
            TransferSyntaxUID=syntax,
            ImplementationClassUID=uid.PYDICOM_IMPLEMENTATION_UID,
        )
    )
    pydicom.dcmwrite(path, dataset)
