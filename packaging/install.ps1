# Installs a release of Taruca on Windows, for this user, puts it on the PATH, and opens a chat if there is a terminal.
# Arguments run Taruca with those in place of the chat: `.\install.ps1 --version` only installs.
#
#     TARUCA_RELEASE   the address of the release's files
#     TARUCA_PREFIX    where the folder taruca goes; %LOCALAPPDATA%\Programs by default
#
# Under `irm | iex` this runs in the user's own shell. So it keeps its variables in a block, and never calls exit.
& {
    $ErrorActionPreference = 'Stop'
    $ProgressPreference = 'SilentlyContinue'  # the progress bar slows a download tenfold in Windows PowerShell
    function Fail($why) { throw "Taruca was not installed: $why" }

    $release = if ($env:TARUCA_RELEASE) { $env:TARUCA_RELEASE } else { '@RELEASE@' }
    $prefix = if ($env:TARUCA_PREFIX) { $env:TARUCA_PREFIX } else { Join-Path $env:LOCALAPPDATA 'Programs' }
    if ($release.StartsWith('@')) { Fail "this copy belongs to no release. Set TARUCA_RELEASE to the address of one's files." }
    if ($env:OS -ne 'Windows_NT') { Fail 'this script is for Windows. On Linux and macOS, run install.sh.' }
    if (-not [Environment]::Is64BitOperatingSystem) { Fail 'it needs 64-bit Windows.' }
    # The first build in which a program can ask for UTF-8.
    $build = [int](Get-ItemProperty 'HKLM:\SOFTWARE\Microsoft\Windows NT\CurrentVersion').CurrentBuildNumber
    if ($build -lt 18362) { Fail "it needs Windows 10 version 1903 (build 18362) or later, and this is build $build." }

    $archive = 'taruca-windows-x86_64.zip'
    $prefix = (New-Item -ItemType Directory -Force $prefix).FullName
    $folder = Join-Path $prefix 'taruca'
    $bin = Join-Path $folder 'bin'
    if ((Test-Path -LiteralPath $folder) -and -not (Test-Path -LiteralPath (Join-Path $bin 'taruca.exe'))) {
        Fail "$folder exists, and is not an earlier version."
    }
    # An upgrade replaces the whole folder.
    if ((Test-Path -LiteralPath $folder) -and
        (Get-ChildItem -LiteralPath $folder -Recurse -File | Where-Object Extension -in '.gguf', '.safetensors')) {
        Fail "$folder holds models. Move them elsewhere, and try again."
    }
    $work = (New-Item -ItemType Directory (Join-Path $prefix "taruca-download.$(Get-Random)")).FullName
    try {
        Write-Host "Downloading $release/$archive"
        foreach ($name in 'SHA256SUMS', $archive) {
            try { Invoke-WebRequest -UseBasicParsing "$release/$name" -OutFile (Join-Path $work $name) }
            catch { Fail "could not download $release/${name}: $($_.Exception.Message)" }
        }
        $found = (Get-FileHash -Algorithm SHA256 -LiteralPath (Join-Path $work $archive)).Hash
        if ((Get-Content -LiteralPath (Join-Path $work 'SHA256SUMS')) -notcontains "$found  $archive") {
            Fail "$archive does not have the checksum that the release gives for it."
        }

        # An earlier version stays until this one is known to run.
        Expand-Archive -LiteralPath (Join-Path $work $archive) -DestinationPath $work
        try { $said = & (Join-Path $work 'taruca/bin/taruca.exe') --version }
        catch { Fail "it does not start on this system: $($_.Exception.Message)" }
        if ($LASTEXITCODE -ne 0) { Fail "it does not start on this system (status $LASTEXITCODE)." }
        if (Test-Path -LiteralPath $folder) {
            try { [IO.Directory]::Move($folder, (Join-Path $work 'earlier')) }
            catch { Fail "$folder is in use. Close Taruca, and try again." }
        }
        # A virus scanner may still hold the program that has just run.
        foreach ($attempt in 1..20) {
            try { [IO.Directory]::Move((Join-Path $work 'taruca'), $folder); break } catch { Start-Sleep 1 }
        }
        if (-not (Test-Path -LiteralPath $folder)) {
            $earlier = Join-Path $work 'earlier'
            if (Test-Path -LiteralPath $earlier) { [IO.Directory]::Move($earlier, $folder) }
            Fail 'another program, perhaps a virus scanner, holds its files. Try again.'
        }
    } finally {
        Remove-Item -Recurse -Force -LiteralPath $work -ErrorAction SilentlyContinue
    }

    # Read and written unexpanded, so that entries such as %USERPROFILE%\bin stay as they are.
    $path = (Get-Item 'HKCU:\Environment').GetValue('Path', '', 'DoNotExpandEnvironmentNames')
    if ($path -split ';' -notcontains $bin) {
        Set-ItemProperty 'HKCU:\Environment' Path "$path;$bin".TrimStart(';') -Type ExpandString
        # This call, which deletes nothing that exists, has Explorer read the variables again.
        [Environment]::SetEnvironmentVariable('TARUCA_INSTALLING', [NullString]::Value, 'User')
    }
    if ($env:PATH -split ';' -notcontains $bin) { $env:PATH += ";$bin" }
    Write-Host "Installed $said in $folder"

    if ($args) { & (Join-Path $bin 'taruca.exe') @args }
    elseif (-not [Console]::IsInputRedirected) { & (Join-Path $bin 'taruca.exe') run HuggingFaceTB/SmolLM2-135M-Instruct }
} @args
