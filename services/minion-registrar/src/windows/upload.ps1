# Writes its input to a new file in the temporary folder.
begin {
    $ErrorActionPreference = 'Stop'
    $ProgressPreference = 'SilentlyContinue'
    $file = [IO.File]::Open((Join-Path ([IO.Path]::GetTempPath()) '@NAME@'), 'CreateNew')
}
process {
    # PowerShell reads its standard input only for a script that names $input.
    $bytes = [Convert]::FromBase64String($input)
    $file.Write($bytes, 0, $bytes.Length)
}
end {
    $file.Close()
}
