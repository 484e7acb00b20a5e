"""What users open: lines, masks, pictures, the page and DICOM."""
