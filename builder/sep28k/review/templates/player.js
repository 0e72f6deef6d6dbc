// One audio player. It has no native controls, which would show file names in the blind test.

const PAUSE_BETWEEN_CLIPS_MS = 300;
const player = new Audio();
let stopPlayback = () => {};

/** Plays `tracks` in order. A track has a `clip`, and optionally a `button` and `onplay`. */
function playTracks(tracks, urlIndex = 0) {
  stopPlayback();
  const [track, ...remaining] = tracks;
  if (!track) return;
  if (!track.clip.file) return showStatus(`There is no audio for ${track.clip.id}.`);
  const directoryUrls = content.directoryUrls[track.clip.directory];
  let timer;
  stopPlayback = () => {
    clearTimeout(timer);
    player.onplaying = player.onended = player.onerror = null;
    player.pause();
    track.button?.classList.remove("playing");
  };
  player.onplaying = () => {
    track.button?.style.setProperty("--duration", `${player.duration}s`);
    track.button?.classList.add("playing");
    track.onplay?.();
  };
  player.onended = () => {
    track.button?.classList.remove("playing");
    timer = setTimeout(() => playTracks(remaining), PAUSE_BETWEEN_CLIPS_MS);
  };
  player.onerror = () => {
    if (urlIndex + 1 < directoryUrls.length) return playTracks(tracks, urlIndex + 1);
    showStatus(
      "This clip cannot be played. If the audio was moved or the cache was deleted, run ",
      createElement("code", {}, "sep28k review --overwrite"),
      " again; your decisions are kept. A sandboxed browser may have no access to the audio directory.",
    );
  };
  player.src = directoryUrls[urlIndex] + track.clip.file;
  player.play().catch(() => {}); // Either the next clip interrupted it, or `onerror` reports it.
}
